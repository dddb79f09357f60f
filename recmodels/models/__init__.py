"""The models: a directory per family and a file per model."""
