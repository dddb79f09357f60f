"""Models that score items from their text."""
