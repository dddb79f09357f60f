"""Models of the order of events."""
