"""`recmodels init`: a first config, from an inspection of the log."""
