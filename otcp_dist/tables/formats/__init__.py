"""One module for each format that a table may come in."""
