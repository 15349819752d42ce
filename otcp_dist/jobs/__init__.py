"""Jobs: each is a list of stages that fan out on Dask."""
