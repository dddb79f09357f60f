"""Sparse and dense products, top-k selection, and memory and thread limits."""
