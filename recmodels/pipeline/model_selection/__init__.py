"""Which models are fitted, with how much work, and which one wins."""
