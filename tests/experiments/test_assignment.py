import hashlib

import polars as pl
import pytest

from recmodels.experiments.assignment import assign_arms
from recmodels.experiments.settings import ExperimentSettings

USER_IDS = pl.Series([f"ü-{index}" for index in range(5000)])


def parse_experiment(**values):
    return ExperimentSettings.parse({"name": "spring", "arms": {"z": {"share": 0.2}, "b": {}}} | values)


def test_arm_follows_the_documented_hash():
    def find_arm(user_id):
        fraction = int(hashlib.sha256(f"spring:{user_id}".encode()).hexdigest()[:8], 16) / 2**32
        return "control" if fraction < 0.4 else "b" if fraction < 0.8 else "z"

    assert assign_arms(parse_experiment(), USER_IDS).to_list() == list(map(find_arm, USER_IDS))


def test_another_salt_gives_an_independent_assignment():
    arms, other_arms = (assign_arms(parse_experiment(salt=salt), USER_IDS) for salt in ("a", "b"))
    assert (arms == other_arms).mean() == pytest.approx(0.4**2 + 0.4**2 + 0.2**2, abs=0.02)


def test_digest_changes_only_with_who_gets_what():
    digest = parse_experiment().digest
    assert parse_experiment(metric="revenue", min_lift=0.2, salt="spring").digest == digest
    assert parse_experiment(arms={"b": {"share": 0.4}, "z": {"share": 0.2}}).digest == digest
    assert parse_experiment(salt="other").digest != digest
    assert parse_experiment(arms={"z": {"share": 0.3}, "b": {}}).digest != digest
    assert parse_experiment(arms={"z": {"share": 0.2}, "b": {"baseline": True}}).digest != digest
