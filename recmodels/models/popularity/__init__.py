"""Non-personalized models."""
