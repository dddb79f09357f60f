"""The temporal ranker: a reranker that learns from many past cut-off times."""
