"""The parts of the tasks whose answer is a region."""
