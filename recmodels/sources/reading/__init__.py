"""Readers for each file format, column detection, and the parse and merge steps."""
