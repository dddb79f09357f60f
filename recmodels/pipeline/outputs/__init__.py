"""Synchronization of files and sinks with the live release."""
