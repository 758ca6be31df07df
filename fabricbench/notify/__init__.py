"""Tells a chat and a Pushgateway of a result."""
