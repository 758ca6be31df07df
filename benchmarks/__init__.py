"""Measurements, each run as `python -m benchmarks.NAME`. docs/performance.md holds their figures."""
