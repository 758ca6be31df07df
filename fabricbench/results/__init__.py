"""Raw log, tables, verdict."""
