"""A module for each type of sink."""
