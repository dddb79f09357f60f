"""`Recommender.similar` on a release without a `similar-items` scenario."""


def test_similar_lists_items_with_shared_users_whatever_the_model(publish_release, basket_events):
    release = publish_release(basket_events, keep_seen=True)
    lists = release.similar(["d", "a"])
    assert lists.select("similar_to", "item_id").rows() == [("d", "c"), ("a", "b"), ("a", "c")]
    assert release.similar("a", deny=["b"])["item_id"].to_list() == ["c"]


def test_similar_applies_rules_of_main_scenario(publish_release, basket_events):
    assert publish_release(basket_events, deny=["b"]).similar("a")["item_id"].to_list() == ["c"]


def test_similar_returns_trending_for_unknown_item(popular_release):
    lists = popular_release.similar("new", k=1)
    assert lists.select("similar_to", "item_id", "source").rows() == [("new", "i", "trending")]
