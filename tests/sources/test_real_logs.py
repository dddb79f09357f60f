"""Tests of ingestion on public datasets, against their published counts."""

import pytest

from recmodels.data.log import Log
from recmodels.data.paths import find_files
from recmodels.data.settings import DataSettings
from recmodels.sources.ingest import merge_parsed_files, parse_source
from recmodels.sources.source import FileSource


@pytest.mark.parametrize(
    ("source", "size", "value_columns"),
    [
        ("amazon-video", (5_130, 1_685, 37_126), ["time"]),
        ("amazon-automotive", (2_928, 1_835, 20_473), ["rating"]),
        ("lastfm/*1.txt", (1_880, 4_489, 52_668), []),
        ("lastfm/user_artists.dat", (1_892, 17_632, 92_834), []),
        ("ml-100k/u.data", (943, 1_682, 100_000), ["time", "rating"]),
        ("ml-1m/ratings.csv.gz", (6_040, 3_706, 1_000_209), ["rating"]),
        ("gowalla", (29_858, 40_981, 1_027_370), []),
        ("yelp2018", (31_668, 38_048, 1_561_406), []),
        ("movietweetings/ratings.dat", (16_554, 10_506, 100_000), ["time", "rating"]),
    ],
)
def test_public_log_sizes_match_published_counts(ingest_log, datasets, source, size, value_columns):
    result = ingest_log(datasets / "raw" / source)
    assert result.size == size
    assert result.facts["dropped"] == {}
    assert result.log.events.columns == ["user", "item", *value_columns]


@pytest.mark.parametrize(
    ("name", "catalogue", "encoding", "first_item"),
    [("ml-100k", "u.item", "latin-1", "1"), ("movietweetings", "movies.dat", None, "0002844")],
)
def test_public_catalogues_have_title_for_each_item(
    ingest_log, datasets, name, catalogue, encoding, first_item
):
    directory = datasets / "raw" / name
    result = ingest_log(directory, catalogue=directory / catalogue, catalogue_encoding=encoding)
    assert result.catalogue.drop_nulls("title")["item_id"].equals(result.log.ids.items)
    assert result.log.ids.items[0] == first_item


def test_online_retail_merge_matches_published_counts_without_duplicates(datasets, tmp_path):
    settings, parsed = DataSettings(returns="keep"), []
    for file in find_files([str(datasets / "raw/online-retail")]):
        parsed.append(tmp_path / file.name)
        parsed[-1].mkdir()
        parse_source(FileSource(file), settings.to_parse_settings(), parsed[-1])

    one_year_facts = merge_parsed_files(
        [directory for directory in parsed if directory.suffix == ".gz"], settings, tmp_path / "year"
    )
    assert (one_year_facts["users"], one_year_facts["items"], one_year_facts["rows"]) == (
        4_372,
        3_684,
        541_909,
    )
    assert one_year_facts["dropped"]["no user"] == 135_080

    two_year_facts = merge_parsed_files(parsed, settings, tmp_path / "both")
    assert (two_year_facts["users"], two_year_facts["rows"]) == (5_942, 541_909 + 525_461)
    log = Log.load(tmp_path / "both/log")
    assert log.ids.users.str.contains(r"^\d{5}$").all()
    assert log.events.is_unique().all()
