"""Thresholds: exact order statistics of the threshold rows, for each group."""
