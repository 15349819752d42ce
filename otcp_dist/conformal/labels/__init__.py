"""Sets of labels and of tags, from a classifier's probabilities or logits."""
