"""The command `evaluate`, which scores other systems' lists beside a release."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from recmodels.errors import InputError
from recmodels.flows.cli.arguments import add_command, get_config_path, parse_positive_int

COLUMN_ROLES = ("user", "item", "rank", "score")


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, "evaluate", _handle_evaluate, "score any lists on later events, beside a release"
    )
    parser.add_argument(
        "lists", nargs="+", type=Path, metavar="LISTS", help="CSV, Parquet or JSON Lines files of lists"
    )
    events = parser.add_mutually_exclusive_group()
    source_options: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "SOURCE"}
    events.add_argument(
        "--events", **source_options, help="a log with later events (default: the dataset's sources)"
    )
    events.add_argument("--test", **source_options, help="held-out events, which need not be later")
    parser.add_argument("--release", help="a release's name or number (default: the live one)")
    parser.add_argument(
        "-k", "--k", type=parse_positive_int, help="the cutoff (default: the shortest list length)"
    )
    parser.add_argument(
        "--common-users", action="store_true", help="score only the users who are in every file"
    )
    for role in COLUMN_ROLES:
        parser.add_argument(
            f"--{role}", metavar="COL", help=f"the {role} column of LISTS, if it is not detected"
        )
    parser.add_argument("--encoding", default="utf-8", help="the encoding of LISTS (default: utf-8)")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a data.* setting for the events"
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="a .csv, .parquet or .jsonl file for the metrics"
    )


def _handle_evaluate(args: Namespace) -> None:
    from recmodels.data.settings import ParseSettings
    from recmodels.lake.published import read_published_settings
    from recmodels.lake.releases import Dataset
    from recmodels.pipeline.operations.list_evaluation import evaluate_lists, find_release, read_events
    from recmodels.settings import Settings, parse_overrides
    from recmodels.sinks.destinations import check_not_input, check_not_published
    from recmodels.sinks.files import check_output_path, write_lists
    from recmodels.sources.lists import read_lists

    for key in parse_overrides(args.set).keys() - {"data"}:
        raise InputError(f"--set {key} has no effect on this command, which accepts data.*")
    configured = Settings.load(get_config_path(args), name=args.name, lake=args.lake)
    dataset = Dataset.find_by_name(configured.lake, configured.named_dataset)
    release = find_release(dataset, args.release)
    published = {"sources": read_published_settings(dataset).get("sources", [])}
    data = {"data": release.manifest.get("settings", {}).get("data", {})}
    settings = Settings.load(
        None, args.set, published | data, sources=args.test or args.events or list(configured.sources)
    )
    if not settings.sources:
        raise InputError(f"the dataset '{dataset.name}' has no sources: pass later events with --events")
    if args.output:
        check_output_path(args.output)
        check_not_input(args.output, [*settings.input_patterns, *map(str, args.lists)], dataset.lake)
        check_not_published(args.output, dataset.lake)
    columns, lists_by_name = {role: getattr(args, role) for role in COLUMN_ROLES}, {}
    encoding = ParseSettings.parse({"encoding": args.encoding}).encoding
    for path in args.lists:
        lists_by_name[str(path)], description = read_lists(path, columns, encoding)
        print(f"{path}: {description}")
    events = read_events(settings.sources, settings.data)
    evaluation = evaluate_lists(lists_by_name, release, events, args.k, bool(args.test), args.common_users)
    print(f"\n{evaluation}")
    if args.output:
        write_lists(evaluation.table, args.output)
