"""The blend: candidate generation, features and a learned reranker."""
