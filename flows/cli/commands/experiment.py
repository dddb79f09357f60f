"""The command `experiment`."""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from recmodels.errors import InputError
from recmodels.flows.cli.arguments import add_command, get_config_path
from recmodels.lake.releases import Dataset


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, "experiment", _handle_experiment, "compare the arms of an A/B test on later events"
    )
    parser.add_argument(
        "sources", nargs="*", metavar="SOURCE", help="the events (default: the published sources)"
    )
    parser.add_argument("--experiment", metavar="NAME", help="an earlier experiment (default: the latest)")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting, like data.price=cost"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _handle_experiment(args: Namespace) -> None:
    from recmodels.experiments.text import format_result
    from recmodels.pipeline.operations.experiment import measure_experiment
    from recmodels.settings import Settings, parse_overrides

    for key in parse_overrides(args.set).keys() - {"data"}:
        raise InputError(f"--set {key} has no effect on this command, which accepts the data.* settings")
    settings = Settings.load(get_config_path(args), name=args.name, lake=args.lake)
    dataset = Dataset.find_by_name(settings.lake, settings.named_dataset)
    price_overrides = [f"data.price={json.dumps(settings.data.price)}"] if settings.data.price else []
    result, notes = measure_experiment(dataset, args.experiment, [*price_overrides, *args.set], args.sources)
    if args.json:
        print(
            json.dumps(
                asdict(result) | {"experiment": result.experiment.model_dump(mode="json"), "notes": notes}
            )
        )
    else:
        print(format_result(result), *notes, sep="\n")
