from datetime import date, timedelta

import polars as pl
import pytest

from recmodels.errors import InputError

LOG = "user,item,description\n1,7,Mug\n2,7,Mug\n3,7,damaged\n1,007,Kite\n"


def test_title_defaults_to_most_frequent_in_log(ingest_log):
    assert ingest_log(LOG).catalogue.select("item_id", "title").rows() == [("007", "Kite"), ("7", "Mug")]


def test_review_titles_are_ignored(ingest_log):
    assert ingest_log("user,item,title\n1,a,Great\n2,a,Poor\n3,a,Fine\n").catalogue.is_empty()


def test_catalogue_title_overrides_log_title(ingest_log, write_file):
    path = write_file(
        "items.csv", "id,name,category,in stock\n7,Red mug,Kitchen,Yes\n007,,Toys,0\n8,Pot,,\n9,Pan,,12\n"
    )
    assert ingest_log(LOG, catalogue=path).catalogue[:, :4].rows() == [
        ("007", "Kite", "Toys", False),
        ("7", "Red mug", "Kitchen", True),
        ("8", "Pot", None, None),
        ("9", "Pan", None, True),
    ]


def test_headerless_catalogue_in_source_directory_is_read(ingest_log, write_file, tmp_path):
    write_file("ratings.dat", "1::7\n")
    path = write_file("movies.dat", "7::Léon (1994)::Crime|Drama\n".encode("latin-1"))
    with pytest.raises(InputError, match=r"data\.catalogue_encoding="):
        ingest_log(tmp_path, catalogue=path)
    result = ingest_log(tmp_path, catalogue=path, catalogue_encoding="latin-1")
    assert result.catalogue[:, :4].rows() == [("7", "Léon (1994)", "Crime|Drama", None)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("item,title\nx,Mug\n", r"none of the catalogue ids \(such as 'x'\)"),
        ("item,available\n7,perhaps\n", "row 2: 'perhaps' is not yes, no or a stock count"),
        ("item,title\n", "the catalogue is empty"),
        ("", "the catalogue is empty"),
    ],
)
def test_invalid_catalogue_raises_input_error(ingest_log, write_file, content, cause):
    with pytest.raises(InputError, match=rf"items\.csv.*{cause}"):
        ingest_log(LOG, catalogue=write_file("items.csv", content))


@pytest.fixture
def read_catalogue_column(ingest_log, write_file):
    """Return a function that ingests the catalogue CSV `content` and maps each item id to its `column` value."""

    def read_catalogue_column(content, column, **settings):
        result = ingest_log("user,item\n1,7\n", catalogue=write_file("items.csv", content), **settings)
        return dict(result.catalogue.select("item_id", column).rows())

    return read_catalogue_column


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("item,genre\n7,A | B|A\n8,\n", "A|B"),
        ("item,genre\n7,A\n8,C\n7,B\n7,A\n", "A|B"),
        ('item,Categories\n7,"A, B\\, C"\n', "A|B, C"),
        ('item,genre\n7,"A, B"\n8,B\n', "A|B"),
        ("item,genre\n7,A;B\n8,B;C\n", "A|B"),
        ('item,genre\n7,"[\'A\', ""B\'s, C""]"\n8,[]\n', "A|B's, C"),
        ('item,category\n7,"Food, Drink"\n8,"Food, Drink"\n9,Toys\n', "Food, Drink"),
        ("item,category\n7,De\u0301cor\u00a0kits\n", "Décor kits"),
        ("SKU,Categories,Parent\n6,A,\n7,,6\n", "A"),
    ],
)
def test_item_categories_are_joined(read_catalogue_column, content, expected):
    assert read_catalogue_column(content, "category")["7"] == expected


@pytest.mark.parametrize("writer", ["write_parquet", "write_ndjson"])
@pytest.mark.parametrize("categories", [[["A", "B, C"], []], [[["A"], ["B, C", "A"]], [[]]]])
def test_list_column_of_categories_is_joined(ingest_log, tmp_path, writer, categories):
    getattr(pl.DataFrame({"item": ["7", "8"], "categories": categories}), writer)(tmp_path / "items")
    result = ingest_log("user,item\n1,7\n", catalogue=tmp_path / "items")
    assert result.catalogue["category"].to_list() == ["A|B, C", None]


def test_shopify_variants_inherit_product_cells(ingest_log, write_file):
    content = (
        "Handle,Title,Type,Variant SKU,Variant Inventory Qty,Variant Inventory Policy,Status\n"
        "red,Red wine,Wine,6,5,deny,active\nred,,,7,0,deny,\nred,,,8,0,continue,\nred,,,,,,\n"
        "brie,Brie,,90,5,deny,draft\nbrie,,,91,5,deny,\n"
    )
    assert ingest_log("user,item\n1,7\n", catalogue=write_file("items.csv", content)).catalogue[
        :, :4
    ].rows() == [
        ("6", "Red wine", "Wine", True),
        ("7", "Red wine", "Wine", False),
        ("8", "Red wine", "Wine", True),
        ("90", "Brie", None, False),
        ("91", "Brie", None, False),
    ]


def test_all_columns_are_kept_under_their_headers(ingest_log, write_file):
    content = "SKU,Name,title,Category,Stock,Price,Price,,*\n7.0,Mug,Dr,Home,3,,2,x,y\n7.0,,,,0, 4.50 ,,,\n"
    catalogue = ingest_log(LOG, catalogue=write_file("items.csv", content), catalogue_title="Name").catalogue
    expected = {
        "item_id": "7",
        "title": "Mug",
        "category": "Home",
        "available": True,
        "SKU": "7",
        "Name": "Mug",
    }
    expected |= {
        "title 3": "Dr",
        "Stock": "3",
        "Price": "4.50",
        "Price 7": "2",
        "column 8": "x",
        "column 9": "y",
    }
    assert list(catalogue.row(1, named=True).items()) == list(expected.items())


def test_typed_attributes_become_strings(ingest_log, tmp_path):
    columns = {
        "item": [7],
        "price": [4.5],
        "tags": [["a", "b"]],
        "size": [{"width": 2}],
        "from": [date(2024, 1, 31)],
    }
    columns |= {"vector": pl.Series([[1, 2]], dtype=pl.Array(pl.Int8, 2)), "length": [timedelta(1)]}
    pl.DataFrame(columns).write_parquet(tmp_path / "items.parquet")
    catalogue = ingest_log("user,item\n1,7\n", catalogue=tmp_path / "items.parquet").catalogue
    assert catalogue[:, 5:10].rows() == [("4.5", "a|b", "2", "2024-01-31", "1|2")]


def test_variants_inherit_product_attributes_but_no_sparse_ones(ingest_log, write_file):
    content = "Handle,Title,SKU,Vendor,Sale price\na,A,7,Acme,3\na,,8,,\nb,B,9,Bolt,\nb,,90,,\nc,C,91,Core,\nc,,92,,\n"
    catalogue = ingest_log("user,item\n1,7\n", catalogue=write_file("items.csv", content)).catalogue
    assert catalogue["Vendor", "Sale price"].rows()[:3] == [("Acme", "3"), ("Acme", None), ("Bolt", None)]


def test_woocommerce_titles_and_availability_are_detected(read_catalogue_column):
    content = (
        "ID,SKU,Name,Published,Description,In stock?,Stock\n1,7,Mug,1,<p>,backorder,0\n2,8,Pot,-1,<p>,1,4\n"
    )
    assert read_catalogue_column(content, "title") == {"7": "Mug", "8": "Pot"}
    assert read_catalogue_column(content, "available") == {"7": True, "8": False}


@pytest.mark.parametrize("time", ["1705354205", "1705354205000", "20240115", "45306", "2024-01-15"])
def test_availability_column_of_times_raises_input_error(read_catalogue_column, time):
    with pytest.raises(InputError, match="'expires' contains dates or times"):
        read_catalogue_column(
            f"item,expires\n7,{time}\n8,0\n9,\n", "available", catalogue_available="expires"
        )


def test_sentinel_stock_count_is_not_detected_as_time(read_catalogue_column):
    assert read_catalogue_column("item,stock\n7,999999999\n8,0\n", "available") == {"7": True, "8": False}


@pytest.mark.parametrize("invalid_row", ["8,Pot,5,extra", "8,Pot,perhaps"])
def test_unreadable_row_is_reported_and_item_marked_unavailable(ingest_log, write_file, invalid_row):
    content = f"item,title,stock\n7,Mug,1\n{invalid_row}\n9,Pan,2\n"
    result = ingest_log(LOG, catalogue=write_file("items.csv", content))
    assert result.catalogue["available"].to_list() == [None, True, False, True]
    assert result.rejected["row"].to_list() == [3]
    with pytest.raises(InputError, match=r"items\.csv: 2 of 4 rows are unreadable \(row 3"):
        ingest_log(LOG, catalogue=write_file("items.csv", f"{content}{invalid_row}\n"))


def test_catalogue_accepts_single_id_column(ingest_log, write_file):
    result = ingest_log(LOG, catalogue=write_file("items.csv", "item\n7\n8\n9\n"))
    assert result.catalogue["item_id"].to_list() == ["007", "7", "8", "9"]


def test_totals_row_is_ignored(read_catalogue_column):
    assert read_catalogue_column("item,stock\n7,3\nTotal,3\n", "available") == {"7": True}
