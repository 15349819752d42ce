"""The record of served rows and their outcomes, as files."""
