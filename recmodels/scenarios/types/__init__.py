"""A file per list type: its queries, candidates, targets and baseline."""
