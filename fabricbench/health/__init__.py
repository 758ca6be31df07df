"""The pairwise health check, as pure functions of the results so far."""
