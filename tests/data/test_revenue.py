import pytest

from recmodels.data.feedback import select_positives
from recmodels.errors import InputError

HEADER = "user,item,time,quantity,price\n"


def test_revenue_is_price_times_quantity_and_negative_for_a_return(ingest_log):
    rows = "a,x,2024-01-01,3,2.50\na,x,2024-01-02,-1,2.50\nb,x,2024-01-01,,$4\nb,y,2024-01-01,2,\n"
    rows += "c,x,2024-01-03,-2,-1.5\n"
    assert ingest_log(HEADER + rows, price="price").get_rows("user_id", "item_id", "revenue") == [
        ("a", "x", -2.5),
        ("a", "x", 7.5),
        ("b", "x", 4.0),
        ("b", "y", None),
        ("c", "x", -3.0),
    ]


def test_price_column_is_ignored_unless_it_is_set(ingest_log):
    assert "revenue" not in ingest_log(HEADER + "a,x,2024-01-01,3,2.50\n").log.events.columns


def test_revenue_without_a_quantity_column_is_the_price(ingest_log):
    assert ingest_log("user,item,cost\na,x,9.99\n", price="cost").get_rows("revenue") == [(9.99,)]


def test_only_target_events_and_returns_have_revenue(ingest_log):
    rows = (
        "user,item,time,event,price\na,x,2024-01-01,view,5\na,x,2024-01-02,buy,5\na,x,2024-01-03,refund,5\n"
    )
    result = ingest_log(rows, price="price", target_events="buy")
    assert result.log.events["revenue"].to_list() == [0, 5, -5]


def test_order_that_is_exported_again_as_cancelled_has_no_revenue(ingest_log):
    header = "user,item,time,status,price\n"
    first = header + "a,x,2024-01-01,paid,5\na,x,2024-01-02,paid,7\n"
    second = header + "a,x,2024-01-01,cancelled,5\nb,x,2024-01-01,cancelled,9\n"
    assert ingest_log(first, second, price="price").log.events["revenue"].sum() == 7


def test_overlapping_exports_count_revenue_once(ingest_log):
    first = HEADER + "a,x,2024-01-01,1,2\na,x,2024-01-02,-1,2\n"
    second = HEADER + "a,x,2024-01-01,4,2\na,x,2024-01-02,-3,2\n"
    events = ingest_log(first, second, price="price").log.events
    assert events["quantity", "revenue"].rows() == [(4, 8), (3, -6)]


def test_price_is_not_copied_within_an_order(ingest_log):
    rows = "".join(f"o{index},u{index},x,5\no{index},u{index},y,\n" for index in range(5))
    assert ingest_log("order_id,user,item,price\n" + rows, price="price").log.events["revenue"].sum() == 25


def test_invalid_price_is_reported_with_its_row(ingest_log):
    with pytest.raises(InputError, match="row 2: 'free' is not a number"):
        ingest_log(HEADER + "a,x,2024-01-01,1,free\n", price="price")


def test_positives_have_the_revenue_that_remains_after_returns(ingest_log):
    rows = "a,x,2024-01-01,4,2\na,x,2024-01-02,-1,2\na,y,2024-01-01,1,5\na,y,2024-01-02,-1,5\n"
    rows += "b,x,2024-01-01,,3\nb,y,2024-01-01,0,3\n"
    positives = select_positives(ingest_log(HEADER + rows, price="price").log).to_frame()
    assert sorted(positives["user_id", "item_id", "revenue"].rows()) == [
        ("a", "x", 6),
        ("b", "x", 3),
        ("b", "y", 0),
    ]
