"""Orderings of scores, thresholds and regions. Arrays in, arrays out."""
