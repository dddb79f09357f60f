"""Training on subgraphs, against training on the full graph."""

import numpy as np
import pytest
import torch

from recmodels.models.towers.lightgcn import LightGCNSettings
from recmodels.models.towers.propagation import LeftTower
from recmodels.numerics.graph import propagate_embeddings
from recmodels.ranking.model import FitContext
from recmodels.training.optimizer import Optimizer
from recmodels.training.selection import validate_model
from recmodels.training.subgraph import select_rows
from tests.clustered_log import build_clustered_log, fit_model, get_default_fit


def build_tower(**overrides):
    settings = LightGCNSettings(similarity="dot", precision="float32", subgraph_users=0, **overrides)
    tower = LeftTower(settings, FitContext(build_clustered_log()[0].to_histories()))
    tower.start_epoch()
    return tower


def test_row_updates_equal_sparse_adam():
    generator = torch.Generator().manual_seed(0)
    table = torch.randn(9, 3, generator=generator)
    expected = table.clone().requires_grad_()
    optimizer, reference = Optimizer({"table": table}, 0.1), torch.optim.SparseAdam([expected], 0.1)
    for _ in range(6):
        rows = torch.randperm(8, generator=generator)[:4].sort().values
        optimizer.step(select_rows(table, rows).sin().sum())
        reference.zero_grad()
        torch.nn.functional.embedding(rows, expected, sparse=True).sin().sum().backward()
        reference.step()
    torch.testing.assert_close(table, expected, atol=1e-4, rtol=1e-4)


def test_row_average_decays_for_each_step_since_its_last_update():
    table = torch.zeros(2, 1)
    optimizer = Optimizer({"table": table}, 0, sgd_rates={"table": 1}, averaging=0.5)
    for row in (0, 0, 1):
        optimizer.step(-select_rows(table, torch.tensor([row])).sum())
    assert optimizer.averages["table"].ravel().tolist() == [1.25, 1 - 0.5**3]


def test_step_changes_only_the_rows_of_its_subgraph(monkeypatch):
    monkeypatch.setattr("recmodels.training.block_sampler.SUBGRAPH_NEGATIVES", 8)
    tower = build_tower(steps=50, negatives=8)
    before, optimizer = tower.parameters["left"].clone(), Optimizer(tower.parameters, 0.1)
    batch = next(tower.build_sampler().iterate_batches(tower.generator))
    optimizer.step(tower.compute_loss(batch))
    changed_rows = (tower.parameters["left"] != before).any(1).nonzero()[:, 0]
    assert changed_rows.tolist() == [*batch.subgraph.users.tolist(), *(batch.subgraph.items + 200).tolist()]
    assert len(changed_rows) < 50


@pytest.mark.parametrize(("steps", "change"), [(5, 0), (1, 0.1)])
def test_subgraph_vectors_equal_full_propagation(steps, change, monkeypatch):
    """They are exact at the start of an epoch, and after any change if the subgraph has every edge."""
    monkeypatch.setattr("recmodels.training.network.MIN_SUBGRAPH_STEPS", 1)
    tower = build_tower(steps=steps)
    tower.parameters["left"] += change * torch.randn(320, 128, generator=tower.generator)
    expected = propagate_embeddings(tower.graph, tower.parameters["left"], tower.layer_weights)
    for batch in tower.build_sampler().iterate_batches(tower.generator):
        users, items, _ = tower.compute_left_tower(batch)
        torch.testing.assert_close(users, expected[batch.subgraph.users])
        torch.testing.assert_close(items, expected[batch.subgraph.items + 200])
        assert batch.subgraph.items[batch.items].tolist() == tower.context.train.items[batch.entries].tolist()


@pytest.mark.parametrize("name", ["lightgcn", "biinfgcn", "lfm", "graph-mlp"])
def test_subgraph_training_reaches_the_quality_of_full_steps(name):
    holdout = build_clustered_log()[1]
    expected = validate_model(get_default_fit(name)[0], holdout)["ndcg"]
    assert validate_model(fit_model(name, {"subgraph_users": 0})[0], holdout)["ndcg"] > 0.93 * expected


@pytest.mark.parametrize("name", ["lightgcn", "biinfgcn", "lfm", "graph-mlp"])
def test_warm_start_reproduces_the_earlier_model(name):
    (model, result), histories = get_default_fit(name), build_clustered_log()[1].histories
    overrides = {**result.selected_settings, "epochs": 1, "rate": 1e-9}
    overrides |= {"right_rate": 1e-9} if name == "biinfgcn" else {}
    state = dict(result.state)
    if name == "graph-mlp":  # the earlier SVD had other signs
        signs = np.resize(np.float32([1, -1, -1]), 8)
        state["item_context"] = state["item_context"] * signs
        for key in ("match.user", "match.item", "hidden.user", "hidden.item"):
            state[key] = state[key] * np.append(signs, [1, 1]).astype(np.float32)[:, None]
    warm_model = fit_model(name, overrides, warm_state=state)[0]
    expected, actual = (each.build_scores(histories) for each in (model, warm_model))
    if name == "graph-mlp":
        expected, actual = expected.first_stage, actual.first_stage
    torch.testing.assert_close(actual.to_dense(), expected.to_dense(), atol=1e-2, rtol=1e-2)
