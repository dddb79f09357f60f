"""The release candidate: the lists of every scenario and of every arm."""
