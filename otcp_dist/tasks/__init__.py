"""The kinds of prediction problem. Each owns its columns, its scores, its methods and its output."""
