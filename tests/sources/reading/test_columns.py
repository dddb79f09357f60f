import pytest

from recmodels.errors import InputError


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId,timestamp",
        "Customer ID,StockCode,InvoiceDate",
        "reviewerID,asin,unixReviewTime",
        "VISITOR_ID,product-id,created_at",
        "user,sku,Order Date",
    ],
)
def test_common_column_names_are_detected_and_reported(ingest_log, header):
    user, item, time = header.split(",")
    result = ingest_log(f"{time},other,{item},{user}\n2024-01-31,x,a,1\n")
    assert result.get_rows() == [("1", "a", "2024-01-31 00:00:00")]
    assert result.facts["columns"] == [f"log-0.csv: user = {user}, item = {item}, time = {time}"]


def test_ambiguous_column_error_lists_flags(ingest_log):
    log = "user_id,Customer ID,item\n1,2,a\n"
    with pytest.raises(InputError, match=r"Select one with data\.user=user_id or data\.user='Customer ID'"):
        ingest_log(log)
    assert ingest_log(log, user="customer id").pairs == ingest_log(log, user=2).pairs == [("2", "a")]


def test_ambiguous_headerless_time_column_error_lists_positions(ingest_log):
    with pytest.raises(InputError, match=r"Select one with data\.time=3 or data\.time=4"):
        ingest_log("1,2,1700000000,1700000500\n")


def test_unrecognized_header_is_not_parsed_as_event(ingest_log):
    log = "Kunde;Artikel\n1;2\n"
    with pytest.raises(
        InputError, match=r"found no user column\. The columns are 'Kunde', 'Artikel'.*data.user"
    ):
        ingest_log(log)
    assert (
        ingest_log(log, user="Kunde", item="Artikel").pairs
        == ingest_log(log, user=1, item=2).pairs
        == [("1", "2")]
    )


def test_headerless_catalogue_is_rejected_as_log(ingest_log):
    with pytest.raises(InputError, match="starts with '1', 'Blue Kite"):
        ingest_log("1::Blue Kite (1993)::Drama\n2::Red Sky (2001)::War\n")


def test_missing_column_error_lists_available_columns(ingest_log):
    with pytest.raises(InputError, match=r"there is no column 'when'\. The columns are 'user', 'item'"):
        ingest_log("user,item\n1,2\n", time="when")


def test_none_setting_ignores_column(ingest_log):
    assert ingest_log("user,item,time,score\n1,2,soon,high\n", time="none", rating="none").get_rows() == [
        ("1", "2")
    ]


@pytest.mark.parametrize("visitor_column", ["user_pseudo_id", "anonymousId"])
def test_mostly_anonymous_log_error_suggests_visitor_column(ingest_log, visitor_column):
    log = f"user_id,{visitor_column},item\nc1,v1,a\n,v2,b\n,v3,c\n"
    with pytest.raises(InputError, match=f"2 of 3 rows have no user.*data.user={visitor_column}"):
        ingest_log(log)
    assert ingest_log(log, user="user_id").pairs == [("c1", "a")]
    assert ingest_log(log.replace(visitor_column, "country")).pairs == [("c1", "a")]


def test_unique_first_column_is_rejected_as_user_column(ingest_log):
    log = "".join(f"{row},U{row % 3},N{row % 5},1700000000\n" for row in range(15))
    with pytest.raises(InputError, match=r"has no repeated value.*data.user and data.item"):
        ingest_log(log)
    assert ingest_log(log, user=2, item=3).size == (3, 5, 15)


@pytest.mark.parametrize(
    "header", ["user_id,10,11,12,13\n", ",10,11,12,13\n", "user,Up,Jaws,Heat,Alien\n", ""]
)
def test_rating_matrix_raises_input_error(ingest_log, header):
    with pytest.raises(InputError, match="A row must be one event"):
        ingest_log(header + "1,5,4,,3\n2,4,,5,NA\n3,1,2,2,\n4,,3,4,5\n")


def test_guessed_column_order_is_reported_once_with_example_ids(ingest_log):
    logs = ["B01,A77,5.0,1700000000\n", "B02,A78,5.0,1700000000\n"]
    (note,) = [line for line in ingest_log(*logs).facts["columns"] if "guess" in line]
    assert "'B01' is read as a user and 'A77' as an item" in note
    assert not any("guess" in line for line in ingest_log(*logs, user=2, item=1).facts["columns"])
