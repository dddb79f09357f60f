"""The stage functions and the stage graph. This package does not import Prefect."""
