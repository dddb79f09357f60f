"""Prefect flows and the command line."""

from recmodels.flows.secrets import load_secret_block
from recmodels.locations.secrets import set_block_loader

set_block_loader(load_secret_block)
