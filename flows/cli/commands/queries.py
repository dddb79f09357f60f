"""The commands that query the live release: `recommend`, `similar` and `explain`."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import recmodels
from recmodels.data.paths import find_files
from recmodels.errors import InputError
from recmodels.lake.releases import DEFAULT_LAKE, Release
from recmodels.sinks.files import check_output_path, write_frame, write_lists

if TYPE_CHECKING:
    import polars as pl

    from recmodels.serving.recommender import Recommender

FILTER_NAMES = ("allow", "deny", "allow_categories", "deny_categories", "per_category", "keep_seen")
QUERY_SETTING_KEYS = ("lake", "name", "k", "output", "lists", "data")
Query = Callable[["Recommender", Namespace], "pl.DataFrame"]


def add_commands(subparsers: Any) -> None:
    """Add the query commands to `subparsers`. Each sets `handler`, which takes the parsed arguments."""
    parser = _add_query_command(
        subparsers, "recommend", _query_recommendations, "query the live release for users or histories"
    )
    parser.add_argument(
        "users",
        nargs="*",
        metavar="USER",
        help="user ids, or the scenario's keys; by default, all stored ones",
    )
    parser.add_argument(
        "--user", dest="user_flags", **_build_list_options("USER"), help="user ids, as an alternative to USER"
    )
    parser.add_argument(
        "--items", **_build_list_options("ITEM"), help="a history to fold in, oldest item first, or a basket"
    )
    parser.add_argument("--history", **_build_list_options("FILE"), help="a log of events to fold in")
    parser.add_argument(
        "--set", **_build_list_options("KEY=VALUE"), help="a setting, like lists.deny=[1] or data.user=id"
    )
    parser.add_argument("--keep-seen", action="store_true", default=None, help="include seen items")
    _add_filter_arguments(parser)

    parser = _add_query_command(
        subparsers, "similar", _query_similar_items, "query the live release for similar items"
    )
    parser.add_argument("items", nargs="+", metavar="ITEM")
    _add_filter_arguments(parser)

    parser = _add_query_command(
        subparsers,
        "explain",
        _query_explanation,
        "show the history items that contribute to a recommendation",
    )
    parser.add_argument("user")
    parser.add_argument("item")


def _add_query_command(subparsers: Any, name: str, query: Query, summary: str) -> ArgumentParser:
    def handle_query(args: Namespace) -> None:
        _apply_settings(args)
        recommender = recmodels.load(args.lake, args.name)
        if args.output:
            _check_destination(args)
        result = query(recommender, args)
        if args.output:
            history_files = find_files(args.history) if args.history else []
            write_lists(result, args.output, [Release(recommender.bundle.directory).lists, *history_files])
        elif sys.stdout.isatty():
            _print_table(result)
        else:
            _print_csv(result)

    parser = subparsers.add_parser(name, help=summary, description=summary)
    parser.add_argument("--lake", type=Path, metavar="DIR", help="the lake directory")
    parser.add_argument("--name", metavar="DATASET", help="required if the lake holds several datasets")
    parser.add_argument("--config", metavar="FILE", help="a run's config, for its lake and dataset")
    parser.add_argument("-k", "--k", type=int, help="the length of a list")
    parser.add_argument("--scenario", metavar="NAME", help="a scenario of the release")
    parser.add_argument("--output", type=Path, metavar="FILE", help="by default a table, or CSV into a pipe")
    parser.set_defaults(handler=handle_query, set=[], history=None, lists=None, data={}, inputs=[])
    return parser


def _apply_settings(args: Namespace) -> None:
    """Update `args` from `--config` and `--set`. The config file is used only to locate the release."""
    if not args.config and not args.set:
        return
    from recmodels.settings import Settings, parse_overrides

    overrides = parse_overrides(args.set)
    settings = Settings.load(args.config, args.set, name=args.name, lake=args.lake)
    args.data = overrides.get("data", {})
    unused_keys = [key for key in overrides if key not in QUERY_SETTING_KEYS]
    unused_keys += [
        f"data.{key}"
        for key in args.data
        if not args.history or key.startswith(("catalogue", "users", "k_core"))
    ]
    if unused_keys:
        raise InputError(
            f"--set {unused_keys[0]} has no effect on this query, which accepts lake, name, k, output, lists.* "
            "and, with --history, the data.* settings for parsing a log"
        )
    args.lake, args.name, args.inputs = settings.lake, settings.named_dataset, settings.input_patterns
    override_settings = Settings.load(None, args.set)
    args.lists = override_settings.lists if "lists" in overrides else None
    if not isinstance(override_settings.output, Path | None):
        raise InputError("--set output: a query writes to one file, not to a URL or a list of outputs")
    args.output = args.output or override_settings.output
    args.k = override_settings.k if args.k is None and "k" in overrides else args.k


def _check_destination(args: Namespace) -> None:
    from recmodels.sinks.destinations import check_not_input, check_not_published, list_published_inputs

    lake = Path(args.lake or DEFAULT_LAKE).expanduser().absolute()
    check_output_path(args.output)
    inputs = [*args.inputs, *list_published_inputs(lake), *(args.history or ()), args.config]
    check_not_input(args.output, filter(None, inputs), lake)
    check_not_published(args.output, lake)


def _build_list_options(metavar: str) -> dict[str, Any]:
    """Return the `add_argument` options of a repeatable flag with one or more values."""
    return {"action": "extend", "nargs": "+", "metavar": metavar}


def _add_filter_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--allow", **_build_list_options("ITEM"), help="list only these items")
    parser.add_argument("--deny", **_build_list_options("ITEM"), help="never list these items")
    parser.add_argument(
        "--allow-categories", **_build_list_options("NAME"), help="list only these categories"
    )
    parser.add_argument(
        "--deny-categories", **_build_list_options("NAME"), help="never list these categories"
    )
    parser.add_argument(
        "--per-category", type=int, metavar="N", help="the maximum number of items per category"
    )


def _collect_filters(args: Namespace) -> dict[str, Any]:
    """Return the intersection of the filter flags and the `--set lists.*` filters in `args`."""
    flags = {name: value for name in FILTER_NAMES if (value := getattr(args, name, None)) is not None}
    if args.lists is None:
        return flags
    combined = args.lists.intersect(args.lists.parse(flags))
    return combined.model_dump(include={*flags, *args.lists.model_fields_set})


def _query_recommendations(recommender: "Recommender", args: Namespace) -> "pl.DataFrame":
    import polars as pl

    users, filters = [*args.users, *(args.user_flags or ())], _collect_filters(args)
    filters["scenario"] = args.scenario
    if args.history:
        if args.items:
            raise InputError("specify either --items or --history, not both")
        events = _read_history(recommender, args)
        if not users:
            return recommender.recommend_for(events, args.k, **filters)
        return recommender.recommend(users, args.k, events=events, **filters)
    if not args.items:
        return recommender.recommend(users or None, args.k, **filters)
    if len(users) > 1:
        raise InputError(f"--items accepts at most one user, got {len(users)}: {', '.join(users)}")
    history = pl.DataFrame({"item_id": args.items} | ({"user_id": users[0]} if users else {}))
    return recommender.recommend_for(history, args.k, **filters)


def _read_history(recommender: "Recommender", args: Namespace) -> "pl.DataFrame":
    """Read `args.history` with the columns, event weights and row filters of the published `data` settings."""
    from recmodels.data.settings import SOURCE_ONLY_KEYS
    from recmodels.settings import Settings
    from recmodels.sources.ingest import read_log

    published = Release(recommender.bundle.directory).manifest.get("settings", {}).get("data", {})
    data = Settings.load(args.config, args.set, {"data": published}).data
    cleared_settings = {key: None for key in (*SOURCE_ONLY_KEYS, "price") if key not in args.data}
    return read_log(args.history, data.model_copy(update=cleared_settings)).to_frame()


def _query_similar_items(recommender: "Recommender", args: Namespace) -> "pl.DataFrame":
    return recommender.similar(args.items, args.k, scenario=args.scenario, **_collect_filters(args))


def _query_explanation(recommender: "Recommender", args: Namespace) -> "pl.DataFrame":
    return recommender.explain(args.user, args.item, args.k, scenario=args.scenario)


def _print_csv(result: "pl.DataFrame") -> None:
    try:
        write_frame(result, sys.stdout.buffer, ".csv")
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Redirect stdout, or the flush at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print_table(result: "pl.DataFrame") -> None:
    import polars as pl

    # A terminal would interpret control characters.
    sanitized_strings = pl.col(pl.String).str.replace_all(r"\p{Cc}", " ")
    with pl.Config(
        tbl_formatting="NOTHING",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_rows=200,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=200,
        float_precision=4,
    ):
        print(result.drop("release").with_columns(sanitized_strings))
