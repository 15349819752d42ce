"""When to recalibrate, and whether to promote the result."""
