"""Optimal transport from scores to a reference grid. Arrays in, arrays out."""
