"""Saved results over time, by physical host and GPU serial number."""
