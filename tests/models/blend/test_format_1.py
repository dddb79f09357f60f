"""The mapping from the feature labels and array names of release formats 1 and 2."""

import numpy as np
import pytest

from recmodels.errors import InputError
from recmodels.models.blend.features import LEGACY_KEYS, FeatureBuilder
from recmodels.models.blend.format_1 import ARRAY_NAMES, FEATURE_KEYS, migrate_blend
from tests.clustered_log import get_default_fit

SETTINGS = {
    "members": ["ease"],
    "weights": {"ease": 3.0, "idle days": 7.0},
    "inputs": {"ease": [1.0, 2.0, 4.0], "idle days": [5.0, 6.0, 8.0], "units": []},
    "final": {},
    "keep_seen": False,
}


def test_every_mapped_feature_is_still_computed():
    model = get_default_fit("blend")[0]
    trends = {name: model.state["item.forecast"] for name in ARRAY_NAMES.values() if "trend" in name}
    assert set(ARRAY_NAMES.values()) <= {*model.state, *trends}
    keys = FeatureBuilder(model.members, model.state | trends).list_keys()
    assert set(FEATURE_KEYS.values()) <= {*keys, *LEGACY_KEYS}


def test_learned_settings_move_into_the_state():
    settings, state = migrate_blend(SETTINGS, {"signal.item's age": np.ones(1)})
    assert settings == {"members": ["ease"]}
    assert {name: array.tolist() for name, array in state.items()} == {
        "item.age": [1],
        "reranker.member.ease": [1, 2, 3, 4],
        "reranker.user.idle_days": [5, 6, 7, 8],
        "reranker_output_weights": [],
    }


def test_unknown_label_raises():
    with pytest.raises(InputError, match="unknown feature 'colour'"):
        migrate_blend(SETTINGS | {"weights": {"colour": 1.0}}, {})
