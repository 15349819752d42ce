"""Columns, partitions, reading and writing."""
