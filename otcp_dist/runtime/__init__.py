"""How a job runs: its pool of workers, its stages, and the rows that they stream over."""
