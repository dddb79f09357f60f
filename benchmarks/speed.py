"""Time recmodels and peer libraries on the same data and thread count, each in a fresh process.

python -m benchmarks.speed [--only WORD] [--threads 2]

Peers are installed from PyPI into `benchmarks/.peers/` on first use. Ratios are relative to the first row.
"""

import argparse
import json
import os
import subprocess
import sys
import venv
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.splits import get_split_directory, load_split
from recmodels.ranking.metrics import compute_metrics

BENCHMARKS_DIRECTORY = Path(__file__).parent
BENCHMARKS: dict[tuple[str, str], dict[str, tuple[str, str]]] = {
    ("LightGCN step, BPR", "gowalla"): {
        "lightgcn": ("recmodels", "step"),
        "lightgcn, float32": ("recmodels", "float32 step"),
        "biinfgcn": ("recmodels", "biinfgcn step"),
        "PyTorch Geometric": ("pyg", "step"),
        "RecBole": ("recbole", "step"),
    },
    ("A step of the default loss", "gowalla"): {
        "lightgcn": ("recmodels", "softmax step"),
        "biinfgcn": ("recmodels", "biinfgcn softmax step"),
    },
    ("Top 20 with metrics", "gowalla"): {
        "recmodels": ("recmodels", "rank"),
        "torch matmul only": ("recmodels", "matmul"),
        "inner products only": ("recmodels", "inner products"),
        "RecBole": ("recbole", "rank"),
    },
    **{
        (f"Fit and rank {model}", split): {"recmodels": ("recmodels", model), "RecTools": ("rectools", model)}
        | ({"implicit": ("rectools", "implicit item-knn")} if model == "item-knn" else {})
        for model in ("ease", "item-knn", "svd")
        for split in ("ml-1m", "tweets-next")
    },
}


def get_interpreter(peer: str) -> Path:
    """Return the interpreter of the virtual environment of `peer`, which is created on first use."""
    if peer == "recmodels":
        return Path(sys.executable)
    environment = BENCHMARKS_DIRECTORY / ".peers" / peer
    if not (environment / "installed").exists():
        venv.create(environment, with_pip=True)
        subprocess.run(
            [environment / "bin" / "pip", "install", "-qr", BENCHMARKS_DIRECTORY / "peers" / f"{peer}.txt"],
            check=True,
        )
        (environment / "installed").touch()
    return environment / "bin" / "python"


def run_benchmark(
    split: str, implementations: dict[str, tuple[str, str]], threads: int, directory: Path
) -> None:
    train, test = load_split(get_split_directory(split))
    pairs, target_counts = train.to_histories(), np.zeros(len(train.ids.users), int)
    target_counts[test.histories.users] = test.target_counts
    test_arrays: dict[str, Any] = {
        "test_users": test.histories.users[test.targets.rows],
        "test_items": test.targets.items,
        "target_counts": target_counts,
    }
    np.savez(directory / "data.npz", users=pairs.rows, items=pairs.items, **test_arrays)
    thread_variables = dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads)
    )
    baseline: dict[str, Any] = {}
    for name, (peer, task) in implementations.items():
        command: list[str | Path] = [
            get_interpreter(peer),
            "-m",
            f"benchmarks.peers.run_{peer}",
            task,
            directory / "data.npz",
            directory / "result",
        ]
        process = subprocess.run(
            command,
            cwd=BENCHMARKS_DIRECTORY.parent,
            env=os.environ | thread_variables,
            capture_output=True,
            text=True,
        )
        if process.returncode:
            sys.exit(f"{name} exited with code {process.returncode}:\n{process.stderr}")
        result = json.loads((directory / "result").read_text())
        baseline = baseline or result
        quality = ""
        if "lists" in result:
            metrics = compute_metrics(np.array(result["lists"])[test.histories.users], test, [20])[20]
            quality = f"  Recall {metrics['recall']:.4f}  NDCG {metrics['ndcg']:.4f}"
        ratio = result["seconds"] / baseline["seconds"]
        cost = f"{result['seconds']:8.3f} s {ratio:6.2f}x {result['peak'] / 1e9:5.1f} GB"
        print(f"  {name:20}{cost}{quality}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--only", default="", help="run the benchmarks whose title or split contains this word"
    )
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    for (title, split), implementations in BENCHMARKS.items():
        if args.only in f"{title} {split}":
            print(f"{title} on {split}", flush=True)
            with TemporaryDirectory() as directory:
                run_benchmark(split, implementations, args.threads, Path(directory))


if __name__ == "__main__":
    main()
