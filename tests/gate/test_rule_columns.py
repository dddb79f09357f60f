"""The gate's check of the catalogue columns whose empty cells lift a rule."""

import polars as pl
import pytest

from recmodels.data.catalogue import complete_catalogue
from recmodels.data.log import Log
from recmodels.data.settings import DataSettings
from recmodels.gate.catalogue import check_catalogue
from recmodels.gate.live import LiveRelease
from recmodels.gate.settings import GateSettings
from recmodels.scenarios.settings import ListSettings

IDS = pl.Series([str(index) for index in range(100)])
CATALOGUE = complete_catalogue(
    pl.DataFrame({"item_id": IDS, "Age": "18", "end": "2030-01-31", "sale": "yes"})
)
RULES = ListSettings(where=["age <= user.age"], expiry_column="end", boosts={"where": "sale = yes"})


@pytest.mark.parametrize(
    ("column", "retained_count", "expected"),
    [("Age", 5, ["Column 'age'"]), ("end", 0, ["Column 'end'"]), ("Age", 50, []), ("sale", 0, [])],
)
def test_emptied_column_blocks_only_if_it_lifts_a_filter(column, retained_count, expected):
    log, lists = (
        Log.from_frame(pl.DataFrame({"user_id": IDS, "item_id": IDS})),
        pl.DataFrame({"item_id": IDS}),
    )
    live = LiveRelease(log, lists, 1, RULES, catalogue=CATALOGUE)
    catalogue = CATALOGUE.with_columns(pl.when(pl.int_range(100) < retained_count).then(column))
    checks = check_catalogue(catalogue, IDS, lists, live, DataSettings(), GateSettings())
    assert [check["name"] for check in checks if check["outcome"] == "blocked"] == expected
