"""The Python interface. Keyword options are the commands' flags, and results are what `--json` prints."""
