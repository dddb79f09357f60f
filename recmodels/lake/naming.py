"""Dataset name resolution for runs without a `name` setting."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from recmodels.lake.files import hash_json
from recmodels.lake.outputs import OutputRecord
from recmodels.lake.published import read_published_settings
from recmodels.lake.releases import Dataset
from recmodels.locations.urls import is_url


def resolve_dataset_name(lake: Path, sources: Sequence[str], outputs: Sequence[Path]) -> str:
    """Return the unnamed dataset in `lake` that matches `sources` or `outputs`, or else a new derived name."""
    source_paths = set(map(_resolve_source, sources))
    # The last path component is not resolved, so retargeting a symlink does not change the dataset.
    new_name = _derive_name(
        source if is_url(source) else str(Path(source).parent.resolve() / Path(source).name)
        for source in sources
    )
    matches = []
    for dataset in Dataset.list_readable(lake):
        published, record = read_published_settings(dataset), OutputRecord.read(dataset)
        has_derived_name = dataset.name in (new_name, _derive_name(source_paths))
        if published.get("name") and not has_derived_name:
            continue
        published_paths = set(map(_resolve_source, published.get("sources", ())))
        same_sources = has_derived_name or source_paths == published_paths
        same_output = any(output in record for output in outputs)
        # An unquoted glob expands differently each day, so overlapping sources match unless the outputs differ.
        different_output = outputs and record.regular_paths and not same_output
        overlaps = bool(source_paths & published_paths) and not different_output
        if same_sources or same_output or overlaps:
            matches.append((record, same_sources, same_sources or overlaps))

    def get_priority(match: tuple[OutputRecord, bool, bool]) -> tuple[bool, bool, bool, str]:
        record, same_sources, shares_sources = match
        wrote_output = any(map(record.is_unmodified, outputs))
        live = record.dataset.get_live_release()
        created = live.manifest.get("created", "") if live else ""
        return wrote_output and shares_sources, same_sources, wrote_output, created

    if len(matches) > 1:  # get_priority hashes the output files, so skip it for a single match
        matches.sort(key=get_priority)
    return matches[-1][0].dataset.name if matches else new_name


def _resolve_source(source: str) -> str:
    return source if is_url(source) else os.path.realpath(source)


def _derive_name(paths: Iterable[str]) -> str:
    """Return up to four words from the common prefix of `paths`, followed by six hex digits of their hash."""
    unique_paths = sorted(set(paths))
    common_prefix = os.path.commonpath([f"/{path}" for path in unique_paths]).split("*")[0]
    words = re.findall(r"[^\W_]+", Path(common_prefix).stem)
    return "-".join([*(word[:12] for word in words[:4]), hash_json(unique_paths)[:6]])
