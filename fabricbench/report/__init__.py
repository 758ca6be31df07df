"""A result as a terminal table, Markdown, CSV, JUnit XML or an HTML page."""
