"""The layout of a result: its groups, records, stored schema and migrations."""
