"""From fit rows to an ordering. Nothing here sees a threshold row."""
