"""`Recommender.explain` and leave-one-out contributions."""

import numpy as np
import pytest

from recmodels.errors import InputError
from recmodels.serving import explain


def test_explain_ranks_contributing_item_first(publish_release, basket_events):
    explanation = publish_release(basket_events, "item-knn").explain("2", "d")
    assert explanation.select("user_id", "recommended", "item_id", "rank").row(0) == ("2", "d", "c", 1)
    assert explanation["contribution"][0] > 0
    assert explanation["contribution"][1:].to_list() == pytest.approx([0, 0], abs=1e-4)


def test_contribution_equals_leave_one_out_score_difference(ease_release, shop_data):
    user = ease_release.bundle.users[3]
    item, history = (
        ease_release.recommend(user)["item_id"][0],
        shop_data[0].filter(user_id=user).drop("user_id"),
    )

    def compute_score(events):
        return ease_release.recommend_for(events, allow=[item])["score"].item()

    full_score = compute_score(history)
    score_drops = {
        removed: full_score - compute_score(history.remove(item_id=removed))
        for removed in set(history["item_id"])
    }
    explanation = ease_release.explain(user, item, k=3)
    assert explanation["item_id"].to_list() == sorted(score_drops, key=score_drops.get, reverse=True)[:3]
    assert explanation["contribution"].to_list() == pytest.approx(
        sorted(score_drops.values())[::-1][:3], abs=1e-5
    )


def test_contributions_cover_only_newest_items(ease_release, monkeypatch):
    monkeypatch.setattr(explain, "MAX_ABLATED_ITEMS", 4)
    log, model = ease_release.bundle.log, ease_release.bundle.model.build_model()
    history = log.to_histories().take(np.array([log.to_histories().lengths.argmax()]))
    items, contributions = explain.compute_contributions(model, history, 0)
    assert items.tolist() == history.items[np.argsort(-history.times)[:4]].tolist()
    assert explain.compute_contributions(model, history, 0, block_size=2)[1] == pytest.approx(
        contributions, abs=1e-6
    )


@pytest.mark.parametrize(("user", "item", "message"), [("x", "a", "no user 'x'"), ("u0", "x", "no item 'x'")])
def test_explain_raises_on_unknown_ids(popular_release, user, item, message):
    with pytest.raises(InputError, match=message):
        popular_release.explain(user, item)
