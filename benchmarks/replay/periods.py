"""Replay of the unmodified daily files: no run may be blocked, and no row may be quarantined."""

import resource
import time
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

import numpy as np

from benchmarks.replay.job import KEPT_RELEASES, Job, format_outcome, report_check, select_files
from recmodels.gate.data import LIVE_LISTS
from recmodels.lake.files import get_directory_bytes
from recmodels.pipeline.graph import Outcome
from recmodels.pipeline.operations.maintenance import clean_lake

PERIODS = {
    "first-week": (date(2010, 12, 1), date(2010, 12, 8)),
    "christmas": (date(2010, 12, 20), date(2011, 1, 10)),
    "easter": (date(2011, 4, 19), date(2011, 5, 3)),
    "october": (date(2011, 10, 2), date(2011, 10, 15)),
}


def replay_period(job: Job, files: Sequence[Path], period: str) -> list[bool]:
    first_day, last_day = PERIODS[period]
    checks, overheads = [], []
    previous_files: list[Path] = []
    for offset in range((last_day - first_day).days + 1):
        day = first_day + timedelta(days=offset)
        run_files = select_files(files, day)
        outcome = job.run_on_files(run_files)
        has_new_file = run_files != previous_files
        is_quarantined = any(job.settings.lake.glob("artifacts/*/rejected/quarantined.parquet"))
        detail = format_outcome(outcome)
        if isinstance(outcome, Outcome) and has_new_file:
            verdict = job.dataset.list_releases()[-1].manifest["gate"]
            for check in verdict["checks"]:
                if check["name"] == LIVE_LISTS or check["outcome"] == "reported":
                    detail += f" {check['name']} {check['outcome']}: {check['detail']}."
        checks.append(report_check(str(day), isinstance(outcome, Outcome) and not is_quarantined, detail))
        clean_lake(job.settings)
        cache_bytes = get_directory_bytes(job.settings.lake) - get_directory_bytes(job.dataset.directory)
        overheads.append(cache_bytes / sum(file.stat().st_size for file in run_files))
        previous_files = run_files
    is_bounded = overheads[-1] <= 1.25 * max(overheads[: KEPT_RELEASES + 1])
    is_bounded &= len(job.dataset.list_releases()) <= KEPT_RELEASES
    checks.append(
        report_check("the cache grows only with the log", is_bounded, f"{cache_bytes / 1e6:.0f} MB")
    )
    return checks


def compare_nights(job: Job, files: Sequence[Path], directory: Path, night_count: int) -> list[bool]:
    """Run consecutive October nights, and each of them again as the first run of a new lake."""
    previous_files = select_files(files, PERIODS["october"][0])
    job.run_on_files(previous_files)
    measurements = []
    for index in range(night_count):
        run_files, row = files[: len(previous_files) + index + 1], []
        for measured_job in (job, Job(directory / f"cold-{index}", job.overrides)):
            start = time.perf_counter()
            outcome = measured_job.run_on_files(run_files)
            seconds = time.perf_counter() - start
            assert isinstance(outcome, Outcome), outcome
            live = measured_job.dataset.list_releases()[-1]
            test = next(result.test for result in outcome.results if result.name == live.manifest["model"])
            assert test
            row += [seconds, test.estimate_metric().mean]
        print(
            "{}: warm {:.0f} s, NDCG {:.4f}; cold {:.0f} s, NDCG {:.4f}".format(run_files[-1].name, *row),
            flush=True,
        )
        measurements.append(row)
    warm_seconds, warm_ndcg, cold_seconds, cold_ndcg = np.mean(measurements, 0)
    time_ratio, ndcg_ratio = warm_seconds / cold_seconds, warm_ndcg / cold_ndcg
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB")
    return [
        report_check("a night takes a quarter of a cold run", time_ratio <= 0.25, f"ratio {time_ratio:.2f}"),
        report_check("its test NDCG is within 1%", ndcg_ratio >= 0.99, f"ratio {ndcg_ratio:.3f}"),
    ]
