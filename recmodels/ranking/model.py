"""The model interface: `fit`, `retrieve` and `score`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.time_scales import TimeScales
from recmodels.numerics.devices import to_tensor
from recmodels.ranking.filters import Candidates, ItemFilter
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.settings import ModelSettings


class Checkpoint(Protocol):
    """Storage from which an interrupted fit resumes."""

    def load(self) -> Arrays | None: ...

    def save(self, arrays: Arrays) -> None: ...


@dataclass(frozen=True)
class FitContext:
    """The inputs of `Model.fit`."""

    train: Histories
    features: Mapping[str, Arrays] = field(default_factory=dict)
    """The arrays of each stage in `ModelSettings.get_feature_settings`."""
    validation: HoldoutSet | None = None
    """The half of the validation users on which a fit selects its settings. None in the refit."""
    comparison: HoldoutSet | None = None
    """The other half, on which models are compared. Only `FitResult.refit_state` may depend on it."""
    load_events: Callable[[], Histories] | None = None
    """`Log.list_events` of the training log. It may be None where no pair has several events."""
    members: Mapping[str, "Model[Any]"] = field(default_factory=dict)
    warm_state: Arrays | None = None
    """An earlier state in the indices of `train`: `user_*` and `item_*` arrays hold NaN in new rows."""
    warm_settings: Mapping[str, Any] = field(default_factory=dict)
    """`FitResult.selected_settings` of the fit that gave `warm_state`."""
    refit_state: Arrays = field(default_factory=dict)
    """In the refit, `FitResult.refit_state` of the evaluation fit."""
    horizon_days: float = 1
    """How long the lists will serve."""
    seed: int = 0
    device: str = "cpu"
    checkpoint: Checkpoint | None = None
    report_progress: Callable[[float], None] = lambda fraction: None

    @cached_property
    def events(self) -> Histories:
        """`train` with one entry per event."""
        return self.load_events() if self.load_events and self.train.counts.max() > 1 else self.train

    @cached_property
    def time_scales(self) -> TimeScales:
        return TimeScales.from_histories(self.train, self.horizon_days)


@dataclass(frozen=True)
class FitResult:
    """The output of `Model.fit`."""

    state: Arrays
    selected_settings: dict[str, Any] = field(default_factory=dict)
    """Settings selected on validation, such as `epochs`. They override the settings of the refit."""
    curve: list[dict[str, float]] = field(default_factory=list)
    """A row for each validated epoch: `epoch`, `seconds`, `loss`, `recall`, `ndcg`."""
    notes: list[str] = field(default_factory=list)
    """Messages for the report, such as the items that a budget excluded."""
    refit_state: Arrays = field(default_factory=dict)
    """Arrays learned on validation, which the refit cannot learn because it holds nothing out."""
    feature_weights: dict[str, float] = field(default_factory=dict)
    """A reranker's linear weights by feature label, for the report."""
    validated_keys: tuple[str, ...] = ()
    """The keys of `selected_settings` for which several values were compared on validation, for the report."""
    is_truncated: bool = False
    """Whether `pair_budget` ended a training run or prevented one."""


S = TypeVar("S", bound=ModelSettings)


class Model(ABC, Generic[S]):
    """A fitted model: settings and named arrays. It works on user and item indices, never on ids."""

    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    supports_warm_start: ClassVar[bool] = False
    """Whether `fit` uses `FitContext.warm_state`."""
    has_logits: ClassVar[bool] = False
    """Whether `score` is a log probability up to a constant per row, which a blend uses without standardization."""

    def __init__(
        self,
        settings: S,
        state: Mapping[str, Array | Tensor],
        device: str = "cpu",
        members: Mapping[str, "Model[Any]"] | None = None,
    ) -> None:
        self.settings, self.device, self.members = settings, device, members or {}
        self.state = {name: self.to_device(array) for name, array in state.items()}

    @classmethod
    @abstractmethod
    def fit(cls, settings: S, context: FitContext) -> FitResult: ...

    @abstractmethod
    def build_scores(self, histories: Histories) -> ScoreMatrix:
        """The lazy score matrix of `histories`, which may hold unknown users and new events."""

    @torch.no_grad()
    def retrieve(self, histories: Histories, count: int, item_filter: ItemFilter | None = None) -> Candidates:
        """Each history's top `count` items that pass `item_filter`; by default, its top unseen items."""
        return self.build_scores(histories).retrieve(histories, count, item_filter or ItemFilter())

    @torch.no_grad()
    def score(self, histories: Histories, candidates: Tensor) -> Tensor:
        """The scores of the item indices in `candidates`; both have shape (histories, candidates)."""
        return self.build_scores(histories).gather(candidates)

    def get_components(self) -> "Mapping[str, Model[Any]]":
        """Terms of this model's score, by key, that a blend uses as separate features."""
        return {}

    def predict_ratings(self, histories: Histories, rows: Array, items: Array) -> Array | None:
        """The predicted rating of each (row, item) pair, or None if the model predicts no ratings."""
        return None

    @classmethod
    def migrate(cls, settings: Mapping[str, Any], state: Arrays) -> tuple[Mapping[str, Any], Arrays]:
        """Convert `settings` and `state` that an earlier release format stored."""
        return settings, state

    def to_device(self, array: Array | Tensor) -> Tensor:
        return to_tensor(array, self.device)
