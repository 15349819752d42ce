"""Settings. Each field is a flag, a job-file key and a keyword argument. Nothing heavy is imported here."""
