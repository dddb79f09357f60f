"""The record of the sinks that a dataset has published to."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from recmodels.lake.releases import Dataset
from recmodels.lake.relocation import Relocation
from recmodels.sinks.address import SinkAddress

SinkTarget = tuple[SinkAddress, str]
"""A sink's address, and the name of the scenario whose lists it holds."""


@dataclass
class SinkRecord:
    """The content of a dataset's `sinks.json`. Saving it requires the dataset's lock."""

    dataset: Dataset
    owner: str = field(default_factory=lambda: secrets.token_hex(8))
    """The id in the markers of the dataset's sinks. A copy of the lake gets a new one."""
    active_targets: list[SinkTarget] = field(default_factory=list)
    """The sinks of the last run that published."""
    versions: dict[SinkTarget, list[str] | None] = field(default_factory=dict)
    """For active and former sinks, the last complete write's release and digest of the erased users."""

    @classmethod
    def read(cls, dataset: Dataset) -> Self:
        values = dataset.read_record("sinks")
        if not values or Relocation(dataset, Path(values["lake"])).is_copy:
            return cls(dataset)
        entries = {
            (SinkAddress.parse(entry["address"]), entry["scenario"]): entry for entry in values["sinks"]
        }
        active_targets = [target for target, entry in entries.items() if entry["active"]]
        versions = {target: entry["version"] for target, entry in entries.items()}
        return cls(dataset, values["owner"], active_targets, versions)

    def activate_targets(self, targets: Iterable[SinkTarget]) -> None:
        """Save `targets` as the active sinks. The others become former ones."""
        self.active_targets = list(targets)
        self.versions = dict.fromkeys(self.active_targets) | self.versions
        self.save()

    def save(self) -> None:
        entries = [
            {
                "address": address.model_dump(exclude_none=True),
                "scenario": scenario,
                "active": (address, scenario) in self.active_targets,
                "version": version,
            }
            for (address, scenario), version in self.versions.items()
        ]
        values = {"lake": str(self.dataset.lake), "owner": self.owner, "sinks": entries}
        if entries and values != self.dataset.read_record("sinks"):
            self.dataset.write_record("sinks", values)
