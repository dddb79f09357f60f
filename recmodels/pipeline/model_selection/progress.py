"""The work that remains in a run, by stage label, from which an executor estimates the time left."""

from collections.abc import Mapping, Sequence

from recmodels.pipeline.fits.plan import ModelSpec
from recmodels.pipeline.model_selection import work
from recmodels.pipeline.model_selection.work import LogSize
from recmodels.pipeline.run import Run

TYPICAL_EPOCHS = 60
"""The expected length of a fit that only early stopping limits."""
SCENARIO_SHARE = 0.4
"""The work of a scenario's evaluation relative to the blend's fit, and of its lists relative to the main ones."""


def announce_fits(
    run: Run,
    size: LogSize,
    specs: Sequence[ModelSpec],
    network_units: Mapping[str, float],
    later_units: Mapping[str, float] | None = None,
) -> None:
    """Announce the evaluation fits of `specs`. `later_units` covers later rounds and refits; by default, one refit."""
    units = _estimate_fits(size, specs, network_units, "train {}", "{}")
    units |= later_units or {"later fits": sum(units.values())}
    units |= {f"evaluate {spec.name}": work.estimate_evaluation(spec, size) for spec in specs}
    scenario_units = SCENARIO_SHARE * work.estimate_fixed_stages(size)["train blend"]
    units |= {f"evaluate scenario {name}": scenario_units for name in run.settings.scenarios}
    run.executor.expect_work(units | _estimate_release(run, size, ["recommend"]))


def announce_refits(
    run: Run, size: LogSize, specs: Sequence[ModelSpec], network_units: Mapping[str, float]
) -> None:
    units = _estimate_fits(size, specs, network_units, "refit {}", "{} (all events)")
    run.executor.expect_work(units | _estimate_release(run, size, ["recommend"]))


def announce_shards(run: Run, size: LogSize, labels: Sequence[str]) -> None:
    run.executor.expect_work(_estimate_release(run, size, labels))


def _estimate_fits(
    size: LogSize,
    specs: Sequence[ModelSpec],
    network_units: Mapping[str, float],
    fit_label: str,
    feature_label: str,
) -> dict[str, float]:
    stage_units = work.estimate_fixed_stages(size)
    units: dict[str, float] = {}
    for spec in specs:
        units |= {feature_label.format(stage): stage_units[stage] for stage in spec.feature_stages}
        if work.is_network(spec):
            epochs = min(
                TYPICAL_EPOCHS, spec.settings["epochs"], spec.settings["pair_budget"] / size.pair_count + 1
            )
            fit_units = network_units.get(spec.name, epochs * work.estimate_epoch(spec, size))
        else:
            fit_units = stage_units["train blend"] if spec.members else work.estimate_closed_form(spec, size)
        units[fit_label.format(spec.name)] = fit_units
    return units


def _estimate_release(run: Run, size: LogSize, shard_labels: Sequence[str]) -> dict[str, float]:
    units = work.estimate_fixed_stages(size)
    shards = dict.fromkeys(shard_labels, units["recommend"] / len(shard_labels))
    shards |= {
        f"recommend {name}, 1 of 1": SCENARIO_SHARE * units["recommend"] for name in run.settings.scenarios
    }
    return shards | {"publish": units["publish"]}
