"""Apply a version to a table."""
