"""The steps that run on a schedule."""
