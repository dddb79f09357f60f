"""Database tables and queries as sources."""
