"""Forecasts in long tables, where a row is one step of one series from one cutoff."""
