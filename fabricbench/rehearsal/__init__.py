"""The local stand-in for Google Cloud. Only the command line and tests import it."""
