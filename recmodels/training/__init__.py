"""The training loop, samplers and selection of settings on validation."""
