"""The routes against the Python API, on a release with every kind of key and an experiment."""

import json
from urllib.parse import quote

import polars as pl
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import recmodels
from recmodels.serving.http import app
from recmodels.serving.http.schemas import ListResponse, RerankResponse
from recmodels.serving.http.watcher import ReleaseWatcher
from tests.shop import Shop

SETTINGS = """
data.catalogue = "items.csv"
scenarios.reorder.type = "buy-again"
scenarios.add-ons.type = "bought-together"
scenarios.top.type = "trending"
scenarios.campaign.type = "audience"
experiment = { name = "spring", arms.short.settings.k = 2 }
"""
TOKEN = "0123456789abcdef"
ODD_USER = "a/b ü?%"


@pytest.fixture(scope="module")
def served_shop(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("served"))
    shop.edit_log(lambda log: log.with_columns(pl.col("user_id").replace(log["user_id"][0], ODD_USER)))
    shop.edit_log(lambda log: log.with_columns(pl.col("time").dt.truncate("1h")))  # makes baskets
    shop.catalogue.write_csv(shop.directory / "items.csv")
    shop.config.write_text(shop.config.read_text() + SETTINGS)
    shop.run_pipeline()
    return shop


@pytest.fixture(scope="module")
def release(served_shop):
    return recmodels.load(served_shop.lake)


@pytest.fixture(scope="module")
def watcher(served_shop):
    return ReleaseWatcher(served_shop.dataset)


@pytest.fixture
def client(watcher):
    return TestClient(app.build_app(watcher), base_url="http://localhost")


@pytest.fixture(scope="module")
def items(release):
    return release.lists()["item_id"].unique().sort().to_list()


def assert_equals_lists(response, expected):
    assert response.status_code == 200, response.text
    body = ListResponse.model_validate_json(response.content)
    assert len(expected)
    assert (body.release, body.arm) == (expected["release"][0], expected.row(0, named=True).get("arm"))
    expected = expected.drop(expected.columns[0], "release", "arm", strict=False)
    assert pl.DataFrame(response.json()["items"], expected.schema).equals(expected)


def test_stored_lists_of_every_scenario_need_no_scoring(client, release, monkeypatch):
    monkeypatch.setattr(app, "MAX_QUEUED_REQUESTS", 0)
    for scenario in release.scenarios:
        lists = release.lists(scenario)
        keys = lists.to_series().unique().sort()
        for key in {keys[0], keys[-1], *keys.gather_every(20), *keys.filter(keys == ODD_USER)}:
            url, expected = f"/v1/lists/{scenario}/{quote(key, '')}", lists.filter(lists.to_series() == key)
            assert_equals_lists(client.get(url), expected)
            assert_equals_lists(client.get(url, params={"k": 1}), expected.head(1))
    response = client.get("/v1/lists/main/unknown")
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")


def test_other_lists_are_scored_in_the_arm_of_the_user(client, release, items):
    for user in release.lists().unique("arm", keep="last")["user_id"]:
        assert_equals_lists(client.get(f"/v1/lists/main/{user}?k=4"), release.recommend(user, 4))
        filters = {"deny": release.recommend(user)["item_id"].to_list(), "per_category": 1, "reasons": True}
        assert_equals_lists(
            client.get(f"/v1/lists/main/{user}", params=filters), release.recommend(user, **filters)
        )
        history = pl.DataFrame({"user_id": user, "item_id": items[:2]})
        response = client.post("/v1/recommend", json={"user_id": user, "history": items[:2]})
        assert_equals_lists(response, release.recommend_for(history))
        assert_equals_lists(client.post("/v1/recommend", json={"user_id": user}), release.recommend(user))
    assert_equals_lists(client.get("/v1/lists/main/unknown"), release.recommend("unknown"))
    assert client.get("/v1/lists/reorder/unknown").json()["items"] == []


def test_histories_baskets_and_similar_items(client, release, items):
    assert_equals_lists(client.post("/v1/recommend", json={}), release.recommend_for([]))
    request = {"history": items[:3], "k": 7, "filters": {"where": ["category != kitchen"]}}
    expected = release.recommend_for(items[:3], 7, where=["category != kitchen"])
    assert_equals_lists(client.post("/v1/recommend", json=request), expected)
    events = [{"item_id": items[0], "time": "2024-01-01T02:00:00+02:00", "weight": 2}, items[1]]
    history = pl.DataFrame({"item_id": items[:2], "time": ["2024-01-01", None], "weight": [2, None]})
    expected = release.recommend_for(history.with_columns(pl.col("time").str.to_datetime()))
    assert_equals_lists(client.post("/v1/recommend", json={"history": events}), expected)
    response = client.post("/v1/recommend", json={"history": items[:2], "scenario": "add-ons", "user_id": 7})
    assert_equals_lists(response, release.recommend_for(items[:2], scenario="add-ons"))
    assert_equals_lists(client.get(f"/v1/similar/{items[0]}?k=3"), release.similar(items[0], 3))
    response = client.get(f"/v1/similar/{items[0]}?scenario=add-ons")
    assert_equals_lists(response, release.similar(items[0], scenario="add-ons"))


def test_rerank_orders_candidates_and_reports_the_others(client, release, items):
    candidates = ["unknown", *items[:6], items[0]]
    request = {"history": items[:2], "candidates": candidates, "filters": {"deny": [items[5]]}}
    body = RerankResponse.model_validate_json(client.post("/v1/rerank", json=request).content)
    order = release.recommend_for(items[:2], 1000, keep_seen=True)["item_id"]
    assert [entry.item_id for entry in body.items] == [item for item in order if item in items[:5]]
    assert body.omitted == ["unknown", items[5]]


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("lists/mian/1", None, 404, "scenario"),
        ("lists/main/", None, 422, "key"),
        ("lists/top/no-such-category", None, 422, "key"),
        ("lists/main/1?k=0", None, 422, "k"),
        ("lists/main/1?k=1001", None, 422, "k"),
        ("lists/main/1?limit=3", None, 422, "limit"),
        ("lists/main/1?where=weight<3", None, 422, "where"),
        ("lists/main/1?diversity=nan", None, 422, "diversity"),
        ("lists/main/1?deny=" + "x" * 16_000, None, 414, "url"),
        ("similar/1?scenario=main", None, 422, "scenario"),
        ("missing", None, 404, "path"),
        ("recommend", None, 405, "method"),
        ("recommend", "{", 422, "body"),
        ("recommend", b"\xff", 400, "body"),
        ("recommend", [], 422, "body"),
        ("recommend", "[" * 100_000, 400, "body"),
        ("recommend", " " * 1_000_001, 413, "body"),
        ("recommend", {"histroy": []}, 422, "histroy"),
        ("recommend", {"history": ["a"] * 1001}, 422, "history"),
        ("recommend", {"history": ["a", 1.5]}, 422, "history.1.item_id"),
        ("recommend", {"history": ["\ud800"]}, 422, "history.0.item_id"),
        ("recommend", {"history": [{"item_id": "a", "time": "0001-01-01"}]}, 422, "history.0.time"),
        ("recommend", {"history": [{"item_id": "a", "weight": float("nan")}]}, 422, "history.0.weight"),
        ("recommend", {"user_id": True}, 422, "user_id"),
        ("recommend", {"scenario": "campaign"}, 422, "scenario"),
        ("recommend", {"filters": {"where": ["price"]}}, 422, "filters"),
        ("recommend", {"filters": {"allow_categories": ["nothing"]}}, 422, "filters"),
        ("rerank", {"candidates": []}, 422, "candidates"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_bad_request_names_the_field(client, path, body, status, field):
    content = body if isinstance(body, str | bytes | None) else json.dumps(body)
    method = "GET" if body is None else "POST"
    response = client.request(
        method, f"/v1/{path}", content=content, headers={"Content-Type": "application/json"}
    )
    assert (response.status_code, response.json()["field"]) == (status, field), response.text
    assert response.json()["error"].startswith(f"{field}: ")


def test_token_guards_all_but_health_and_docs(client, watcher):
    assert client.get("/v1/release", headers={"Host": "shop.example"}).json()["field"] == "Host"
    client = TestClient(app.build_app(watcher, TOKEN), base_url="http://shop.example")
    for path in ("/v1/release", "/v1/lists/main/health", "/metrics"):
        for header in ("", TOKEN, f"Bearer {TOKEN}0", f"Basic {TOKEN}"):
            assert client.get(path, headers={"Authorization": header}).status_code == 401
        assert client.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    for path in ("/health", "/docs", "/static/swagger-ui-bundle.js", "/openapi.json"):
        assert client.get(path).status_code == 200
    assert client.get("/openapi.json").json()["security"] == [{"token": []}]
    assert "://" not in client.get("/docs").text


def test_metrics_count_requests_by_route_and_status(client, release):
    for path in ("main/secret-user", "main/secret-user", "mian/secret-user"):
        client.get(f"/v1/lists/{path}")
    text = client.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    counts = {
        tuple(s.labels.values()): s.value for s in samples if s.name == "recmodels_request_seconds_count"
    }
    assert counts == {("/v1/lists/{scenario}/{key}", "200"): 2, ("/v1/lists/{scenario}/{key}", "404"): 1}
    assert f'release="{release.release}"' in text
    assert "secret-user" not in text
