"""The repeat model: which items of a user's history get that user's next target events."""
