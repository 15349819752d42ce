"""The parts that orderings of scores are built from, and their volumes."""
