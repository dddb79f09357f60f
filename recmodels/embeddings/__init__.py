"""Input features of models: LINE, SVD and Skip-gram substructures."""
