"""Event logs and the data derived from them: ids, histories, splits, holdout sets and item edges."""
