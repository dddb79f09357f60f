import pytest

from recmodels.data.settings import DataSettings
from recmodels.errors import InputError
from recmodels.sources.inspection import inspect_sources


@pytest.fixture
def detect_values(write_file):
    """Return a function that inspects files with the given contents, and returns the detected settings."""

    def detect_values(*contents, **settings):
        paths = [str(write_file(f"{index}.csv", content)) for index, content in enumerate(contents)]
        return inspect_sources(paths, DataSettings(**settings)).values

    return detect_values


def format_rows(header, template, count=40):
    """Fill `template` for each row. An order has two rows, and a user has an order in each of several months."""
    rows = (
        template.format(row=row, order=row // 2, user=row // 2 % 5, month=1 + row // 10, sequence=row // 10)
        for row in range(count)
    )
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize(
    ("name", "cell", "is_basket"),
    [
        ("Receipt No", "{order}", True),
        ("Name", "#{order}", True),
        ("Name", "Person {user}", False),
        ("order_number", "{sequence}", False),
        ("transaction_id", "{row}", False),
        ("warehouse", "{order}", False),
    ],
)
def test_basket_needs_a_typical_name_and_groups_of_one_user_and_day(detect_values, name, cell, is_basket):
    values = detect_values(format_rows(f"user,item,date,{name}", "u{user},i{row},2024-0{month}-01," + cell))
    assert values.get("basket") == (name if is_basket else None)


@pytest.mark.parametrize(
    ("name", "cell", "is_price"),
    [("Lineitem price", "€{row}.50", True), ("price", "low", False), ("total_price", "{row}", False)],
)
def test_price_is_a_numeric_unit_price(detect_values, name, cell, is_price):
    assert ("price" in detect_values(format_rows(f"user,item,{name}", "u{user},i{row}," + cell))) == is_price


@pytest.mark.parametrize(
    ("header", "template", "expected"),
    [
        ("sessionId,userId,item", "{order},NA,i{row}", {"session": "sessionId", "user": "userId"}),
        ("anonymous_id,user_id,item", "a{order},,i{row}", {"session": "anonymous_id", "user": "user_id"}),
        ("session_id,item", "{order},i{row}", {"session": "session_id"}),
        ("session_id,user,item", "{order},u{user},i{row}", {"user": "user"}),
        ("visitorid,item", "{user},i{row}", {"user": "visitorid"}),
    ],
)
def test_session_is_set_only_where_rows_lack_a_user(detect_values, header, template, expected):
    assert detect_values(format_rows(header, template)) == expected | {"item": "item"}


def test_column_with_several_names_or_in_some_files_gets_alternatives(detect_values):
    values = detect_values("user,sku,price\na,x,1\n", "User,item\nb,x\n", "buyer,item,unit_price\nc,x,2\n")
    assert values == {"user": "user|buyer", "item": "sku|item", "price": "price|unit_price|none"}


def test_configured_and_headerless_columns_are_not_returned(detect_values):
    assert detect_values("user,item,price\na,x,1\n", item="item", price="none") == {"user": "user"}
    assert detect_values("1,7,4\n2,7,5\n") == {}


def test_purchases_are_the_targets_among_other_positive_types(detect_values):
    header = "user,item,event\n"
    assert detect_values(header + "a,x,View\na,x,Purchase\n")["target_events"] == ["purchase"]
    assert "target_events" not in detect_values(header + "a,x,refund\na,x,purchase\n")


def test_tables_of_items_and_users_are_recognized_beside_the_log(detect_values, tmp_path):
    log = "user,item\na,x\nb,x\n"
    values = detect_values(log, "sku,title\nx,Mug\ny,Kite\n", "user,age\na,30\nb,40\n")
    assert (values["catalogue"], values["users"]) == (str(tmp_path / "1.csv"), str(tmp_path / "2.csv"))
    with pytest.raises(InputError, match=r"1\.csv: found no user column"):
        detect_values(log, "Kunde,item\na,x\nb,x\n")
