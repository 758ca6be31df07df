"""The graph and its diff, with no engine, credentials, plugins or network."""
