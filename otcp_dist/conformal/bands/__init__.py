"""Bands around forecasts: for a whole path, for each step, and for the path's total."""
