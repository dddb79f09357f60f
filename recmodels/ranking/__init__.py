"""The model interface, retrieval, filters, reranking and metrics."""
