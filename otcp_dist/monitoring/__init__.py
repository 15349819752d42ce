"""Coverage tallies, alarms and the level controller. Arrays in, arrays out."""
