"""Queries on a published release: stored lists, fold-in and explanations."""
