"""The training loop: early stopping on validation, progress reports and checkpoints."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recmodels.data.histories import Arrays
from recmodels.errors import TrainingError
from recmodels.numerics.devices import to_tensor
from recmodels.ranking.model import FitContext, FitResult, Model
from recmodels.training.network import Network, T
from recmodels.training.optimizer import Optimizer
from recmodels.training.selection import select_setting, validate_model
from recmodels.training.trainable import L, Trainable

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 60.0
CHECKPOINT_SHARE = 0.04
ASSUMED_BYTES_PER_SECOND = 1e8
"""The speed of the first checkpoint. Later intervals follow the measured speed."""
REPORT_SECONDS = 5.0
MAX_SELECTION_PAIRS = 200_000
MIN_RECOVERY = 1.05
"""The factor by which validation NDCG must rise above its minimum since the best epoch to count as a recovery."""
CURVE_COLUMNS = ("epoch", "seconds", "loss", "recall", "ndcg")


def train_with_selection(
    model: type[Model[T]],
    network: type[Network[T]],
    settings: T,
    context: FitContext,
    name: str,
    values: Sequence[Any],
    margin: float = 0,
) -> FitResult:
    """Train `network`, selecting the setting `name` among `values` if it is None (see `select_setting`).

    A warm start keeps its earlier value. Otherwise, only the first of `values` is trained above
    `MAX_SELECTION_PAIRS` training pairs, and a later one only if enough of `pair_budget` is left.
    """
    pair_count = len(context.train.items)
    if name in context.warm_settings:
        values = [context.warm_settings[name]]
    elif pair_count > MAX_SELECTION_PAIRS:
        values = values[:1]
    if getattr(settings, name) is None and len(values) > 1:
        context = replace(context, checkpoint=None)  # a fit must not resume from another value's checkpoint
    spent_pairs: list[float] = []
    is_truncated = False

    def fit_value(value: Any) -> FitResult:
        nonlocal is_truncated
        update = {name: value, "pair_budget": settings.pair_budget - sum(spent_pairs)}
        result = train_network(model, network(settings.model_copy(update=update), context))
        spent_pairs.append(pair_count * (result.curve[-1]["epoch"] if result.curve else 0))
        is_truncated |= result.is_truncated
        return result

    def iterate_affordable_values() -> Iterator[Any]:
        nonlocal is_truncated
        for value in values:
            if sum(spent_pairs) + np.mean(spent_pairs or 0) / 2 > settings.pair_budget:
                is_truncated = True
                return
            yield value

    result = select_setting(model, settings, context, name, iterate_affordable_values(), fit_value, margin)
    return replace(result, is_truncated=is_truncated)


def train_network(model: type[Model[L]], network: Trainable[L, Any]) -> FitResult:
    """Train `network` with early stopping on validation NDCG, within `epochs` and `pair_budget`."""
    settings, context = network.settings, network.context
    max_epochs = min(settings.epochs, settings.warm_epochs) if context.warm_state else settings.epochs
    budget_epochs = math.ceil(settings.pair_budget / len(context.train.items))
    last_epoch = min(max_epochs, budget_epochs)
    validation_interval = min(settings.validate_every, max(math.ceil(last_epoch / 4), 2))
    validation = context.validation.sample(settings.validation_users) if context.validation else None
    sampler, optimizer = network.build_sampler(), network.build_optimizer()
    progress = _TrainingProgress(network, optimizer, model.__name__, last_epoch)

    with _flush_denormals():
        while progress.epoch < last_epoch and progress.stale_validations < settings.patience:
            network.completed_epochs = progress.epoch
            network.start_epoch()
            total_loss, step_count = torch.zeros((), device=context.device), 0
            for batch in sampler.iterate_batches(network.generator):
                total_loss += optimizer.step(network.compute_loss(batch))
                step_count += 1
            progress.epoch += 1
            if progress.epoch % validation_interval == 0 or progress.epoch == last_epoch:
                loss = total_loss.item() / max(step_count, 1)
                if not math.isfinite(loss):
                    raise TrainingError(
                        f"{model.__name__}: the loss is {loss} at epoch {progress.epoch}; "
                        f"lower its `rate` ({settings.rate})"
                    )
                if validation:
                    with optimizer.swap_parameters(optimizer.averages):
                        metrics = validate_model(
                            model(settings, network.build_state(), context.device), validation
                        )
                    progress.record_validation(loss, metrics)
            progress.report_if_due()
            progress.save_checkpoint_if_due()

    optimizer.moments.clear()  # frees memory for the final state
    with optimizer.swap_parameters(progress.best_parameters or optimizer.averages):
        state = {
            name: tensor.detach().cpu().numpy().copy() for name, tensor in network.build_final_state().items()
        }
    notes = []
    is_truncated = progress.epoch == budget_epochs < max_epochs
    if is_truncated:
        notes.append(f"`pair_budget` ended training after {progress.epoch} epochs.")
    if context.validation and len(context.validation) > settings.validation_users:
        notes.append(
            f"Epochs were selected on {settings.validation_users:,} of {len(context.validation):,} validation users."
        )
    context.report_progress(1)
    curve = [dict(zip(CURVE_COLUMNS, row, strict=True)) for row in progress.curve]
    return FitResult(state, {"epochs": progress.best_epoch}, curve, notes, is_truncated=is_truncated)


def count_stale_validations(ndcgs: Sequence[float]) -> int:
    """The number of `ndcgs` after their maximum or, in a recovery, after the maximum of that recovery.

    A pretrained part of a network can cause an early peak, which the whole network exceeds only much later.
    """
    since_best = np.array(ndcgs[int(np.argmax(ndcgs)) :])
    recovery = since_best[since_best.argmin() :]
    values = recovery if recovery.max() > MIN_RECOVERY * recovery[0] else since_best
    return len(values) - 1 - int(values.argmax())


class _TrainingProgress:
    """The epoch, learning curve and best parameters of a fit. It is restored from `context.checkpoint`."""

    def __init__(
        self, network: Trainable[Any, Any], optimizer: Optimizer, model_name: str, last_epoch: int
    ) -> None:
        self.context, self.generator, self.optimizer = network.context, network.generator, optimizer
        self.model_name, self.last_epoch = model_name, last_epoch
        self.epoch = 0
        self.curve: list[list[float]] = []
        self.best_parameters: dict[str, Tensor] = {}
        if arrays := self.context.checkpoint and self.context.checkpoint.load():
            self._restore_checkpoint(arrays)
        self.first_epoch = self.epoch
        checkpoint_bytes = sum(tensor.nbytes for tensor in optimizer.get_checkpoint_tensors().values())
        self.save_seconds = checkpoint_bytes / ASSUMED_BYTES_PER_SECOND
        self.start_time = self.report_time = self.checkpoint_time = time.monotonic()

    @property
    def validations_since_best(self) -> int:
        return len(self.curve) - 1 - int(np.argmax([row[-1] for row in self.curve])) if self.curve else 0

    @property
    def stale_validations(self) -> int:
        return count_stale_validations([row[-1] for row in self.curve]) if self.curve else 0

    @property
    def best_epoch(self) -> int:
        return int(self.curve[-1 - self.validations_since_best][0]) if self.curve else self.epoch

    def record_validation(self, loss: float, metrics: dict[str, float]) -> None:
        elapsed_seconds = time.monotonic() - self.start_time
        self.curve.append([self.epoch, elapsed_seconds, loss, metrics["recall"], metrics["ndcg"]])
        if self.validations_since_best == 0:
            self.best_parameters.clear()  # frees the old copy first
            self.best_parameters = {name: value.clone() for name, value in self.optimizer.averages.items()}

    def report_if_due(self) -> None:
        """Log and report progress, at most once per `REPORT_SECONDS`."""
        current_time = time.monotonic()
        if current_time - self.report_time < REPORT_SECONDS:
            return
        seconds_per_epoch = (current_time - self.start_time) / (self.epoch - self.first_epoch)
        remaining_seconds = seconds_per_epoch * (self.last_epoch - self.epoch)
        ndcg_text = f", validation NDCG {self.curve[-1][-1]:.4f}" if self.curve else ""
        message = "%s: epoch %d of %d%s, at most %.0f s left"
        log.info(message, self.model_name, self.epoch, self.last_epoch, ndcg_text, remaining_seconds)
        self.context.report_progress(self.epoch / self.last_epoch)
        self.report_time = current_time

    def save_checkpoint_if_due(self) -> None:
        """Save a checkpoint, at most once per `CHECKPOINT_SECONDS` and within `CHECKPOINT_SHARE` of the time."""
        start_time = time.monotonic()
        interval_seconds = max(CHECKPOINT_SECONDS, self.save_seconds / CHECKPOINT_SHARE)
        if not self.context.checkpoint or start_time - self.checkpoint_time < interval_seconds:
            return
        tensors = self.optimizer.get_checkpoint_tensors()
        tensors |= {f"best.{name}": value for name, value in self.best_parameters.items()}
        arrays = {name: value.detach().cpu().numpy() for name, value in tensors.items()}
        arrays["epoch"] = np.array([self.epoch])
        arrays["curve"] = np.array(self.curve).reshape(-1, len(CURVE_COLUMNS))
        arrays["generator"] = self.generator.get_state().numpy()
        self.context.checkpoint.save(arrays)
        self.checkpoint_time = time.monotonic()
        self.save_seconds = self.checkpoint_time - start_time

    def _restore_checkpoint(self, arrays: Arrays) -> None:
        self.epoch, self.curve = int(arrays["epoch"][0]), arrays["curve"].tolist()
        self.generator.set_state(to_tensor(arrays["generator"], "cpu"))
        for name, value in self.optimizer.get_checkpoint_tensors().items():
            value.detach().copy_(to_tensor(arrays[name], "cpu"))
        if self.curve:
            self.best_parameters = {
                name: to_tensor(arrays[f"best.{name}"], self.context.device)
                for name in self.optimizer.averages
            }
        log.info("%s: resuming after epoch %d", self.model_name, self.epoch)


@contextmanager
def _flush_denormals() -> Iterator[None]:
    """Flush denormal floats to zero in this context: denormal softmax values slow a CPU several times."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
