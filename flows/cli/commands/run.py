"""The commands that run the pipeline: `run`, `up` and `tune`."""

import sys
from argparse import Namespace
from typing import Any

from recmodels.flows.cli.arguments import (
    add_command,
    add_settings_arguments,
    build_flow_parameters,
    check_sources_and_connect,
    parse_positive_float,
    parse_positive_int,
)
from recmodels.lake.releases import Dataset
from recmodels.pipeline.stages import STAGES


def add_commands(commands: Any) -> None:
    run = add_command(commands, "run", _handle_run, "compute, evaluate and publish lists from a log")
    add_settings_arguments(run)
    stage_options: dict[str, Any] = {"choices": STAGES, "metavar": "STAGE"}
    run.add_argument(
        "--rerun", action="append", **stage_options, help=f"recompute this stage: {', '.join(STAGES)}"
    )
    run.add_argument("--until", **stage_options, help="stop after this stage")
    dry_run_help = "a dry run: write only the report and --output"
    run.add_argument("--no-publish", dest="publish", action="store_false", default=None, help=dry_run_help)
    run.add_argument("--force", action="store_true", help="publish even if the gate blocks")

    up = add_command(commands, "up", _handle_up, "start a Prefect server, a worker and the nightly schedule")
    add_settings_arguments(up)
    up.add_argument("--port", type=int, default=4200, help="the server's port on 127.0.0.1 (default: 4200)")

    tune = add_command(
        commands, "tune", _handle_tune, "search the models' settings, and propose them to the next run"
    )
    add_settings_arguments(tune, output_help=None)
    tune.add_argument(
        "--minutes", type=parse_positive_float, default=30, help="the time budget (default: 30)"
    )
    tune.add_argument(
        "--trials", type=parse_positive_int, default=100, help="the maximum per model (default: 100)"
    )


def _handle_run(args: Namespace) -> None:
    from recmodels.flows.cli.progress_bar import show_progress
    from recmodels.flows.cli.server import connect_to_server, exit_on_sigterm, has_api_url_variable
    from recmodels.pipeline.unchanged import run_if_unchanged
    from recmodels.settings import Settings

    parameters = build_flow_parameters(args)
    # Validate the settings and paths first, since a temporary server takes seconds to start.
    settings = Settings.load(**parameters)
    if args.rerun and not settings.sources:
        Dataset.find_by_name(settings.lake, settings.name)
    elif not Dataset(settings.lake, settings.dataset).get_live_release():
        settings.check_files()  # later runs fail in the flow, which writes a report and refreshes the stock
    run_options = {"rerun": args.rerun, "until": args.until, "force": args.force}
    if not any(run_options.values()) and not has_api_url_variable():
        with exit_on_sigterm():
            if summary := run_if_unchanged(settings, sys.stderr):
                print(summary)
                return
    # The log handler of `connect_to_server` must bind to the `sys.stderr` that `show_progress` installs.
    with show_progress(), connect_to_server():
        from recmodels.flows.recommend import recommend

        summary = recommend(**parameters, **run_options, like_last_run=not settings.sources)
    print(summary)


def _handle_tune(args: Namespace) -> None:
    with check_sources_and_connect(args):
        from recmodels.flows.tune import tune

        print(tune(**build_flow_parameters(args), minutes=args.minutes, trials=args.trials))


def _handle_up(args: Namespace) -> None:
    from recmodels.flows.cli.server import set_privacy_defaults
    from recmodels.settings import Settings

    Settings.load(**build_flow_parameters(args)).check_files()
    set_privacy_defaults(f"http://127.0.0.1:{args.port},http://localhost:{args.port}")
    from recmodels.flows.cli.up import start_stack

    start_stack(build_flow_parameters(args), args.port)
