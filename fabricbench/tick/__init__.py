"""One tick of a scheduled run: the collector in a pod, with no Pulumi."""
