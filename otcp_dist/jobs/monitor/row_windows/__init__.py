"""Windows that count rows, where nothing in a row says which window it is in."""
