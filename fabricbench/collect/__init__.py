"""Collectors: they wait for a run, keep its output, and return its result. They never raise."""
