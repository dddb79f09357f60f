import os
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recmodels.errors import InputError
from recmodels.locations.secrets import (
    get_url_variable,
    redact_embedded_urls,
    redact_url,
    reveal_url,
    scrub_secrets,
)
from recmodels.locations.urls import get_scheme, is_url, resolve_location


@pytest.fixture(autouse=True)
def isolate_secrets(monkeypatch):
    monkeypatch.setattr("recmodels.locations.secrets._replacement_by_secret", {})


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://me:hunter2@host:5432/shop", "postgresql://me:***@host:5432/shop"),
        ("postgresql://me@corp:a@b/c#d?@host/shop?name=a@b", "postgresql://me@corp:***@host/shop?name=a@b"),
        ("mysql://me:123/abc@host/shop", "mysql://me:***@host/shop"),
        ("redis://:hunter2@host/0", "redis://:***@host/0"),
        (
            "postgresql://host/shop?user=me&password=a:b@c&x=1",
            "postgresql://host/shop?user=me&password=***&x=1",
        ),
        ("postgresql://${secret:user}:hunter2@host/shop", "postgresql://${secret:user}:***@host/shop"),
        ("postgresql://me:${PASSWORD}@host/shop", None),
        ("postgresql://me:${secret:shop-db}@host/shop", None),
        ("postgresql://me@host:5432/shop?user=me@corp", None),
        ("postgresql://[::1]:5432/shop", None),
        ("s3://bucket/time=10:00/a@b.csv", None),
    ],
)
def test_only_literal_passwords_are_redacted(url, expected):
    assert redact_url(url) == (expected or url)
    assert redact_url(expected or url) == (expected or url)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab1:/@#?&$ '\"é[", min_size=1))
def test_password_round_trips_with_or_without_encoding(password):
    for spelling in (password, quote(password, safe="")):
        redacted = redact_url(f"mysql://me:{spelling}@host:1/shop")
        assert redacted == "mysql://me:***@host:1/shop"
        assert unquote(urlsplit(reveal_url(redacted)).password) == password


def test_urls_in_an_override_are_redacted():
    override = """output=["mysql://a:first@host/shop", 'redis://:second@host/0', "lists.csv"]"""
    expected = """output=["mysql://a:***@host/shop", 'redis://:***@host/0', "lists.csv"]"""
    assert redact_embedded_urls(override) == expected
    assert reveal_url("redis://:***@host/0") == "redis://:second@host/0"


def test_password_that_was_not_stored_is_requested_by_variable():
    redacted = redact_url("mysql://me:hunter2@elsewhere/shop")
    del os.environ[get_url_variable(redacted)]
    with pytest.raises(InputError, match=get_url_variable(redacted)):
        reveal_url(redacted)


def test_references_are_expanded_and_scrubbed(monkeypatch):
    monkeypatch.setenv("PASSWORD", "p@ss%41/word")
    monkeypatch.setenv("ADDRESS", "host:1")
    assert reveal_url("mysql://me:${PASSWORD}@${ADDRESS}/shop") == "mysql://me:p%40ss%2541%2Fword@host:1/shop"
    assert scrub_secrets("p@ss%41/word or p%40ss%2541%2Fword") == "${PASSWORD} or ***"
    with pytest.raises(InputError, match="the environment variable UNSET_NAME is not set"):
        reveal_url("${UNSET_NAME}")


def test_reference_may_hold_the_entire_url(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres+psycopg://me:hunter2@host/shop")
    assert is_url("${DATABASE_URL}")
    assert get_scheme("${DATABASE_URL}") == "postgresql"
    assert scrub_secrets("password hunter2") == "password ***"


def test_local_paths_become_absolute():
    assert resolve_location("sqlite:///data/shop.db", Path("/etc")) == "sqlite:////etc/data/shop.db"
    assert resolve_location("sqlite:////var/shop.db", Path("/etc")) == "sqlite:////var/shop.db"
    assert resolve_location("../log.csv", Path("/etc/shop")) == "/etc/log.csv"
