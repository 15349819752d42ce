"""Zarr versions, the promotion log and monitor history."""
