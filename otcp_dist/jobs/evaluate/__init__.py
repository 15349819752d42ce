"""Measure a version on one table."""
