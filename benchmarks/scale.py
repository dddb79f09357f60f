"""Measure time on generated logs of increasing size.

python -m benchmarks.scale models        every model, at 1x, 10x and 100x the users and events
python -m benchmarks.scale commands      every command, a deployment and the Python API, at the same sizes
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import recmodels
from benchmarks.commands import measure_command
from benchmarks.deployment import start_deployment
from benchmarks.ingest import run_in_subprocess
from recmodels.data.demo import write_demo
from recmodels.models.registry import MODELS, get_model_class
from recmodels.pipeline.graph import run_pipeline
from recmodels.settings import Settings

SIZES = {
    "1x": {"users": 1500, "items": 1000, "events": 30_000},
    "10x": {"users": 15_000, "items": 3000, "events": 300_000},
    "100x": {"users": 150_000, "items": 10_000, "events": 3_000_000},
    "long": {"users": 140_000, "items": 27_000, "events": 20_000_000, "days": 1500},
    "wide": {"users": 1_260_000, "items": 301_000, "events": 10_000_000, "days": 365},
}
"""Arguments of `write_demo`. In `wide`, one million of the users have an event."""
Timings = Iterator[tuple[str, float]]


def generate_project(size: str, directory: Path) -> Path:
    """Generate the log `SIZES[size]` under `directory` unless it exists, and return the path of its config file."""
    config = directory / size / "config.toml"
    if not config.exists():
        run_in_subprocess(partial(write_demo, config.parent, **SIZES[size], seed=7, file_format="parquet"))
    return config


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_models(config: Path, overrides: list[str]) -> Timings:
    """Yield each model's seconds for fit, evaluation, refit and lists. Shared stages are cached after first use."""
    for name in sorted(MODELS, key=lambda name: name == "blend"):
        get_model_class(name)
        model_overrides = [f"models={name}", "publish=false", *overrides]
        settings = Settings.load(str(config), model_overrides, lake=config.with_name("lake"))
        yield name, measure_seconds(partial(run_pipeline, settings, until="recommend"))


def time_commands(config: Path, overrides: list[str]) -> Timings:
    lake, set_flags = config.with_name("lake"), [f"--set={override}" for override in overrides]

    def time_command(name: str, *flags: str) -> float:
        return measure_command(name, "--config", config, "--lake", lake, *flags)[0]

    yield "run", time_command("run", *set_flags)
    yield "run, all cached", time_command("run", *set_flags)
    with start_deployment("--config", config, "--lake", lake, *set_flags) as run_deployment:
        yield "the same, deployed", measure_seconds(run_deployment)
    yield (
        "the same, in Python",
        measure_seconds(lambda: run_pipeline(Settings.load(str(config), overrides, lake=lake))),
    )
    yield "run --rerun evaluate", time_command("run", "--rerun=evaluate", *set_flags)
    release = recmodels.load(lake)
    user, item = release.lists().select("user_id", "item_id").row(0)
    yield "recommend", time_command("recommend", user)
    yield "similar", time_command("similar", item)
    release.similar(item)  # the first call loads the model
    yield "Python: recommend_for", measure_seconds(lambda: release.recommend_for([item]))
    yield "Python: explain", measure_seconds(lambda: release.explain(user, item))
    for name in ("status", "rollback", "clean"):
        yield name, time_command(name)
    yield "tune: 3 trials of ease", time_command("tune", "--model=ease", "--trials=3")
    output_flag = f"--output={config.with_name('paper')}"
    yield (
        "reproduce: one table",
        time_command("reproduce", "graph-mlp", "--only=baselines", "--seeds=1", output_flag),
    )


def compare_sizes(
    measure_timings: Callable[[Path, list[str]], Timings],
    sizes: list[str],
    directory: Path,
    overrides: list[str],
) -> None:
    seconds_by_size = [dict(measure_timings(generate_project(size, directory), overrides)) for size in sizes]
    print(f"{'seconds':24}", *(f"{size:>9}" for size in sizes), "last growth")
    for name in seconds_by_size[0]:
        seconds = [timings[name] for timings in seconds_by_size]
        print(f"{name:24}", *(f"{value:9.2f}" for value in seconds), f"{seconds[-1] / seconds[-2:][0]:9.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=("models", "commands"))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["1x", "10x", "100x"])
    parser.add_argument("--epochs", type=int, help="the epochs of every network, to compare equal training")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the runs"
    )
    args = parser.parse_args()
    if args.epochs:
        networks = [name for name in MODELS if "epochs" in get_model_class(name).Settings.model_fields]
        args.set += [f"{name}.epochs={args.epochs}" for name in networks]
    with TemporaryDirectory() as directory:
        measure_timings = time_models if args.benchmark == "models" else time_commands
        compare_sizes(measure_timings, args.sizes, Path(directory), args.set)


if __name__ == "__main__":
    main()
