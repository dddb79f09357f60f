"""The command line, and the Prefect server and worker processes that it manages."""
