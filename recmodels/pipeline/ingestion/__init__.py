"""From the sources to the parts of a split."""
