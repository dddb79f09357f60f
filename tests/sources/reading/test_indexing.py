import pytest

from recmodels.errors import InputError

HEADER = "sid,user,item\n"


def test_row_without_a_user_belongs_to_its_session(ingest_log):
    result = ingest_log(HEADER + "1,,x\n1,,y\n2,,x\n3,a,x\n,b,y\n,,z\nNULL,,z\n", session="sid")
    assert result.pairs == [
        ("a", "x"),
        ("b", "y"),
        ("session~1", "x"),
        ("session~1", "y"),
        ("session~2", "x"),
    ]
    assert result.facts["dropped"] == {"no user": 2}
    assert "Anonymous sessions, counted as users: 2, with 3 events" in result.facts["columns"]


def test_session_id_that_equals_a_user_id_is_another_user(ingest_log):
    assert ingest_log(HEADER + "7,,x\n8,7,y\n", session="sid").pairs == [("7", "y"), ("session~7", "x")]


def test_user_id_with_the_session_prefix_is_rejected(ingest_log):
    with pytest.raises(InputError, match=r"log-1\.csv: the user id 'session~7' starts with 'session~'"):
        ingest_log(HEADER + "7,,x\n", HEADER + "8,session~7,y\n", session="sid")


def test_login_in_a_later_file_attributes_the_whole_session_to_the_user(ingest_log):
    result = ingest_log(HEADER + "1,,x\n2,,x\n", HEADER + "1,a,y\n1,,z\n1,a,x\n", session="sid")
    assert result.pairs == [("a", "x"), ("a", "y"), ("a", "z"), ("session~2", "x")]


def test_anonymous_rows_of_a_session_with_two_users_stay_anonymous(ingest_log):
    result = ingest_log(HEADER + "1,,x\n1,a,y\n1,b,z\n", session="sid")
    assert result.pairs == [("a", "y"), ("b", "z"), ("session~1", "x")]


def test_placeholder_user_and_float_notation_are_resolved_before_sessions(ingest_log):
    rows = "".join(f"{index}.0,NA,x\n{100 + index}.0,{index}.0,y\n" for index in range(12))
    users = ingest_log(HEADER + rows, session="sid").log.ids.users
    assert set(users) == {prefix + str(index) for prefix in ("", "session~") for index in range(12)}


def test_placeholder_session_is_no_session(ingest_log):
    rows = "".join(f"s{index},,x\n" + f"0,,i{index}\n" * 3 for index in range(12))
    assert ingest_log(HEADER + rows + "0,a,x\n", session="sid").facts["dropped"] == {"no user": 36}


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("session_id,item\n1,x\nsession_id,item\n2,y\n", {"session": "session_id"}),
        (HEADER + "1,a,x\n2,a,y\n", {"session": "sid", "user": "none"}),
        (HEADER + "1,,x\n2,,y\n", {"session": "sid"}),
    ],
)
def test_log_without_users_consists_of_sessions(ingest_log, text, settings):
    assert ingest_log(text, **settings).pairs == [("session~1", "x"), ("session~2", "y")]


def test_visitor_column_as_the_session_keeps_a_mostly_anonymous_log(ingest_log):
    text = "user_id,user_pseudo_id,item_id\n,1.17,x\n,2.17,x\na,3.17,y\n"
    assert ingest_log(text, session="user_pseudo_id").size == (3, 2, 3)


def test_files_may_name_a_column_differently_or_lack_it(ingest_log):
    files = "visit,item\n1,x\n", "sid,item\n1,y\n", "user,item\na,x\n"
    expected = [("a", "x"), ("session~1", "x"), ("session~1", "y")]
    assert ingest_log(*files, session="sid|visit|none").pairs == expected
    with pytest.raises(InputError, match=r"there is no column 'sid\|visit'"):
        ingest_log(*files, session="sid|visit")
    with pytest.raises(InputError, match="found no user or session column"):
        ingest_log(files[0], session="sid|none")
