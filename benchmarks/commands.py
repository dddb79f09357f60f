"""Wall time and peak memory of commands, and the time of each stage."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path


def measure_command(*arguments: str | Path, executable: Path | None = None) -> tuple[float, float]:
    """The seconds and peak GB of `recmodels ARGUMENTS`. `executable` selects another installation."""
    start, command = (
        time.perf_counter(),
        [executable or Path(sys.executable).with_name("recmodels"), *arguments],
    )
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    error_output = process.stderr and process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(error_output or f"recmodels {arguments[0]} was killed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def read_stage_seconds(lake: Path) -> Counter[str]:
    """The build seconds of the artifacts in `lake`, by stage, and for fits by model."""
    seconds: Counter[str] = Counter()
    for file in (lake / "keys").glob("*.json"):
        manifest = json.loads(file.read_text())
        name = manifest["stage"]
        if "chosen" in manifest["facts"]:
            name = f"{'train' if name == 'train' else 'refit'} {manifest['settings'][0]}"
        seconds[name] += manifest["seconds"]
    return seconds
