"""The HTTP API of `recmodels serve`."""
