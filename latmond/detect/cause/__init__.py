"""Names the cause of a slowdown from what the sensors saw."""
