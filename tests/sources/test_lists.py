import polars as pl
import pytest

from recmodels.errors import InputError
from recmodels.sources.lists import read_lists

EXPECTED = [("1", "007", 1), ("1", "b", 2), ("2", "c", 1)]


def read_rows(path, text, **columns):
    path.write_text(text)
    return sorted(read_lists(path, columns)[0].rows())


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        ("ranks.csv", "user_id,item_id,rank,score\n1,b,2,9\n2,c,1,0\n1,007,1,1\n", {}),
        ("from-zero.csv", "CustomerID;SKU;Position\n1.0;b;1\n2.0;c;0\n1.0;007;0", {}),
        ("scores.tsv", "user\trecommended_item\tprediction\n1\tb\t-2\n1\t007\t1e-3\n2\tc\t0\n", {}),
        ("ties.csv", "user,item,score\n1,007,1\n2,c,1\n1,b,1\n", {}),
        ("chosen.csv", "user,item,rank,score\n1,b,1,1\n1,007,1,2\n2,c,1,1\n", {"score": "score"}),
        ("rows.csv", "user,item\n1,007\n2,c\n1,b\n", {}),
        ("named.csv", "who,what,n\n1,b,2\n1,007,1\n2,c,1\n", {"user": "who", "item": "what", "rank": "n"}),
        ("headerless.csv", "1,b,2\n1,007,1\n2,c,1\n", {"rank": "3"}),
        ("wide.csv", "user_id,rec_2,rec_1\n1,b,007\n2,,c\n", {}),
        (
            "lists.jsonl",
            '{"user": 1, "items": ["007", "b"]}\n{"user": 2, "items": ["c"]}\n{"user": 3, "items": []}\n',
            {},
        ),
        (
            "nested.jsonl",
            '{"userId": 1, "recommendations": [{"item_id": "b", "score": 1}, {"item_id": "007", "score": 2}]}\n'
            '{"userId": 2, "recommendations": [{"item_id": "c", "score": 1}]}\n',
            {},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_layouts_give_the_same_lists(tmp_path, name, text, columns):
    assert read_rows(tmp_path / name, text, **columns) == EXPECTED


def test_parquet_keeps_gaps_between_ranks(tmp_path):
    pl.DataFrame({"user_id": [1, 1], "item_id": [5, 6], "rank": [1.0, 3.0]}).write_parquet(tmp_path / "lists")
    assert read_lists(tmp_path / "lists")[0].rows() == [("1", "5", 1), ("1", "6", 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,rank\n1,a,1\n1,a,2\n", "row 3: the user's list already has this item"),
        ("user,item,rank\n1,a,1\n1,b,1\n", "row 3: the user's list already has this rank"),
        ("user,item,rank\n1,a,1\n1,b,1.5\n", "row 3: the rank is not an integer"),
        ("user,item,score\n1,a,1\n1,b,NaN\n", "row 3: the score is not a finite number"),
        ("user,item\n1,a\n,b\n", "row 3: the user is blank"),
        ("user,item\n1,a\n2,a\n1,b,c,d\n", "row 4: "),
        ("1,10,0.5\n1,11,0.7\n", "the order of a list is unknown"),
        ("user,colour\n1,red\n", "found no item column"),
        ("user,item\n", "holds no lists"),
        ("", "expected one table"),
    ],
)
def test_bad_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"lists\.csv.*{message}"):
        read_rows(tmp_path / "lists.csv", text)
