"""List types: their queries, filters and fallbacks."""
