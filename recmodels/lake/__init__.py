"""The data lake: cached artifacts, locks and releases."""
