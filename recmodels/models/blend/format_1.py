"""Migration of blends stored in release formats 1 and 2.

Those kept the reranker's weights in the settings, and used prose labels as feature keys and array names.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recmodels.data.histories import Arrays
from recmodels.errors import InputError
from recmodels.ranking.reranker import OUTPUT_WEIGHTS, STATE_PREFIX

LEARNED_SETTINGS = ("weights", "inputs", "final", "keep_seen")
FEATURE_KEYS = {
    "biinfgcn, left tower": "component.biinfgcn.left_tower",
    "ease, fresh events": "weighted_ease.recency",
    "ease, liked events": "weighted_ease.rating",
    "ease, recent targets": "temporal_ease.recent_targets",
    "ease, sittings": "temporal_ease.sessions",
    **{f"trend, half-life {days} d": f"item.trend_{days}d" for days in (1, 4, 16, 64)},
    **{f"first-time trend, half-life {days} d": f"item.first_time_trend_{days}d" for days in (4, 16)},
    "forecast": "item.forecast",
    "item's age": "item.age",
    "mean rating": "item.mean_rating",
    "popularity": "item.popularity",
    "popular in the user's time": "pair.time_bucket_popularity",
    "times chosen": "pair.event_count",
    "chosen lately": "pair.recency",
    "history's length": "user.history_length",
    "idle days": "user.idle_days",
}
ARRAY_NAMES = {
    **{f"signal.{label}": key for label, key in FEATURE_KEYS.items() if key.startswith("item.")},
    "links.recent targets": "temporal_ease.recent_targets",
    "links.sittings": "temporal_ease.sessions",
    "linked": "temporal_ease_items",
    "era_bounds": "time_bucket_bounds",
    "by_era": "time_bucket_popularity",
}


def migrate_blend(settings: Mapping[str, Any], state: Arrays) -> tuple[Mapping[str, Any], Arrays]:
    """`settings` without learned values, and `state` with the reranker and the current array names."""
    state = {ARRAY_NAMES.get(name, name): array for name, array in state.items()}
    if linear_weights := settings.get("weights"):
        keys = FEATURE_KEYS | {name: f"member.{name}" for name in settings["members"]}
        for label, weight in linear_weights.items():
            if label not in keys:
                raise InputError(f"blend.weights: unknown feature {label!r} in the stored model")
            mean, deviation, *other_weights = settings["inputs"][label]
            state[STATE_PREFIX + keys[label]] = np.array(
                [mean, deviation, weight, *other_weights], np.float32
            )
        state[OUTPUT_WEIGHTS] = np.array(settings["inputs"]["units"], np.float32)
    return {name: value for name, value in settings.items() if name not in LEARNED_SETTINGS}, state
