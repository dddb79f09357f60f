import polars as pl

from recmodels.data.lookup import resolve_ids


def test_resolve_ids_converts_float_notation_without_leading_zeros():
    known_ids = pl.Series(["12345678", "17850", "7"])
    actual = resolve_ids(["17850.0", "1.2345678E7", "007.0"], "user_id", known_ids)
    assert actual.to_list() == ["17850", "12345678", "007.0"]
