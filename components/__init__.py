"""One ComponentResource for each thing a user would name. Type tokens and resource names are API."""
