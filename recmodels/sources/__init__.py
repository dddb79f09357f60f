"""Reading event logs and catalogues from files."""
