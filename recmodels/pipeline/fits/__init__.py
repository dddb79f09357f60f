"""One fit: its settings, its feature stages, its training and its lists."""
