"""Split a table, fit on one side, and take thresholds from the other."""
