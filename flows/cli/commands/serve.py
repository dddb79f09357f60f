"""The command `serve`."""

import logging
from argparse import Namespace
from typing import Any

from recmodels.flows.cli.arguments import add_command, get_config_path
from recmodels.lake.releases import Dataset


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "serve", _handle_serve, "serve the live release over HTTP")
    parser.add_argument("--port", type=int, default=8000, help="0 selects a free one (default: 8000)")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="any address but loopback requires RECMODELS_TOKEN (default: 127.0.0.1)",
    )


def _handle_serve(args: Namespace) -> None:
    from recmodels.serving.http.server import read_token, serve_dataset
    from recmodels.settings import Settings

    token = read_token(args.host)
    settings = Settings.load(get_config_path(args), name=args.name, lake=args.lake)
    dataset = Dataset.find_by_name(settings.lake, settings.named_dataset)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("recmodels").setLevel(logging.INFO)
    serve_dataset(dataset, args.host, args.port, token)
