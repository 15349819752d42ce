"""Follow coverage over time."""
