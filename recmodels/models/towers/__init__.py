"""Models with user and item towers, trained by gradient descent."""
