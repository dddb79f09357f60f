import polars as pl
import pytest

from recmodels.data.settings import DataSettings
from recmodels.errors import InputError
from recmodels.sources.ingest import ingest_sources


@pytest.fixture
def read_users(write_file, tmp_path):
    """Return a function that ingests a directory with a log and a users table, and returns that table."""

    def read_users(content, name="users.csv", **settings):
        write_file("log.csv", "user,item\n1,a\n2,a\n")
        path = None if content is None else write_file(name, content)
        ingest_sources([tmp_path], DataSettings(users=path, **settings), tmp_path / "output")
        return pl.read_parquet(tmp_path / "output" / "users" / "users.parquet")

    return read_users


def test_table_is_empty_without_setting(read_users):
    assert read_users(None).to_dict(as_series=False) == {"user_id": []}


def test_attributes_are_strings_and_consistent_duplicates_merge(read_users):
    users = read_users("email;ID;Country;Age\nb@x;2.0;FR;\na@x;1.0;DE;31\n;2.0;FR;40\nc@x;;ES;5\n")
    assert users.columns == ["user_id", "email", "Country", "Age"]
    assert users.rows() == [("1", "a@x", "DE", "31"), ("2", "b@x", "FR", "40")]


def test_totals_row_is_removed_and_last_row_needs_no_line_break(read_users):
    assert read_users("user,age\n1,30\nTotal,30\n2,").rows() == [("1", "30"), ("2", None)]


def test_json_lines_with_configured_id_column(read_users):
    content = '{"key": 1, "home": {"country": "DE"}, "tags": ["new", "vip"]}\n'
    users = read_users(content, "users.jsonl", users_user="key")
    assert users.to_dicts() == [{"user_id": "1", "home.country": "DE", "tags": "new|vip"}]


def test_headerless_table_has_ids_in_first_column(read_users):
    assert read_users("1::F::18\n2::M::56\n", "users.dat").row(1, named=True) == {
        "user_id": "2",
        "column 2": "M",
        "column 3": "56",
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "user,country\n1,DE\n2,FR\n1,ES\n",
            "user '1' has two values of 'country': 'DE' in row 2 and 'ES' in row 4",
        ),
        ("user,country\n9,DE\n", r"none of the user ids \(such as '9'\)"),
        ("key,country\n1,DE\n", r"found no user column.*data\.users_user=COLUMN$"),
        ("user,country\n", "the users table is empty"),
        ("", "the users table is empty"),
    ],
)
def test_invalid_table_raises_input_error(read_users, content, cause):
    with pytest.raises(InputError, match=rf"users\.csv.*{cause}"):
        read_users(content)
