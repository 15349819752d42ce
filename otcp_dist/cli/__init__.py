"""The `otcp` command."""
