"""What commands do to a dataset between runs."""
