import gzip
import json
from datetime import date, datetime, time

import polars as pl
import pytest
import xlsxwriter

from recmodels.data.paths import find_files
from recmodels.errors import InputError
from recmodels.sources.reading import formats, text_file

STANDARD_CSV = "user_id,item_id,timestamp\n007,A1,1700000000\n7,B2,1700000001\n7,A1,1700000002\n"
BODY = STANDARD_CSV.partition("\n")[2]
EVENTS = [
    ("007", "A1", "2023-11-14 22:13:20"),
    ("7", "A1", "2023-11-14 22:13:22"),
    ("7", "B2", "2023-11-14 22:13:21"),
]
FRAME = pl.read_csv(STANDARD_CSV.encode(), schema_overrides={"user_id": pl.String})

TEXT_VARIANTS = {
    "clean": STANDARD_CSV,
    "semicolons": STANDARD_CSV.replace(",", ";"),
    "tabs": STANDARD_CSV.replace(",", "\t"),
    "pipes": STANDARD_CSV.replace(",", "|"),
    "spaces": STANDARD_CSV.replace(",", "  "),
    "colons": BODY.replace(",", "::"),
    "padded": STANDARD_CSV.replace(",", " , "),
    "bom": "\ufeff" + STANDARD_CSV,
    "crlf": STANDARD_CSV.replace("\n", "\r\n"),
    "cr": STANDARD_CSV.replace("\n", "\r"),
    "no last newline": STANDARD_CSV.rstrip(),
    "blank rows": "\n" + STANDARD_CSV.replace("\n", "\n\n,,\n"),
    "title": "Sales report, November\n\n" + STANDARD_CSV,
    "title and no header": "Sales report,,\n" + BODY,
    "title with a comma and no header": "Sales, November\n" + BODY,
    "ruled": STANDARD_CSV.replace(",", "|").replace("\n", "\n---|---|---\n", 1),
    "separator hint": "sep=;\n" + STANDARD_CSV.replace(",", ";"),
    "code fence": f"```csv\n{STANDARD_CSV}```\n",
    "no header": BODY,
    "header as a comment": "# " + STANDARD_CSV.replace(",", " "),
    "comment and no header": "# Nodes: 4 Edges: 3\n" + BODY.replace(",", "\t"),
    "quoted": FRAME.write_csv(quote_style="always"),
    "trailing commas": STANDARD_CSV.replace("\n", ",\n"),
    "index column": FRAME.with_row_index("").write_csv(),
    "files joined": STANDARD_CSV + STANDARD_CSV,
    "recbole": ("user_id:token,item_id:token,timestamp:float\n" + BODY).replace(",", "\t"),
    "json lines": FRAME.write_ndjson(),
    "nested json": FRAME.select(
        "timestamp", user=pl.struct(id="user_id"), item=pl.struct(id="item_id")
    ).write_ndjson(),
    "gzip": gzip.compress(STANDARD_CSV.encode()),
    "gzipped json": gzip.compress(FRAME.write_ndjson().encode()),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_format_variants_give_identical_log(ingest_log, variant):
    assert ingest_log(TEXT_VARIANTS[variant]).get_rows() == EVENTS


@pytest.mark.parametrize("header", ["V1,V2,V3", "0,1,2"])
def test_generated_header_is_not_parsed_as_event(ingest_log, header):
    user, item, time = header.split(",")
    assert ingest_log(f"{header}\n{BODY}", user=user, item=item, time=time).get_rows() == EVENTS


@pytest.mark.parametrize("lines", ["1,2,a;b\n", "1;2;4,5\n", "1\t2\ta|b|c|d\n"])
def test_separator_between_ids_takes_precedence(ingest_log, lines):
    assert ingest_log(lines).pairs == [("1", "2")]


@pytest.mark.parametrize("lines", ["0\t1\t2\t3\n1\t4\n2\t5\t6\n", "0\t1 2 3\n1\t4\n2\t5 6\n"])
def test_tab_separated_lists_keep_all_items(ingest_log, lines):
    with pytest.raises(InputError, match=r"data\.layout=lists"):
        ingest_log(lines)
    assert ingest_log(lines, layout="lists").size == (3, 6, 6)


@pytest.mark.parametrize(
    ("name", "writer"),
    [
        ("a.parquet", "write_parquet"),
        ("a.arrow", "write_ipc"),
        ("a.arrows", "write_ipc_stream"),
        ("a.xlsx", "write_excel"),
    ],
)
def test_binary_formats_give_identical_log(ingest_log, tmp_path, name, writer):
    getattr(FRAME, writer)(tmp_path / name)
    assert ingest_log(tmp_path / name).get_rows() == EVENTS


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy hh:mm"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path


def test_workbook_reads_all_event_sheets(ingest_log, tmp_path):
    header = ["Customer ID", "StockCode", "InvoiceDate"]
    path = write_workbook(
        tmp_path / "shop.xlsx",
        notes=[["Made by", "Ann"]],
        first=[
            ["Sales"],
            [],
            header,
            [17850, "007", datetime(2010, 12, 1, 8, 26)],
            [],
            [1, 22423, date(2011, 1, 2)],
        ],
        second=[header, [123456789012345, "85123A", datetime(2011, 2, 1, 0, 0, 1)]],
    )
    assert ingest_log(path).get_rows() == [
        ("1", "22423", "2011-01-02 00:00:00"),
        ("123456789012345", "85123A", "2011-02-01 00:00:01"),
        ("17850", "007", "2010-12-01 08:26:00"),
    ]
    assert ingest_log(path, sheet="second").pairs == [("123456789012345", "85123A")]
    with pytest.raises(InputError, match="unknown sheet 'secnd'; the nearest is 'second'"):
        ingest_log(path, sheet="secnd")


def test_sheet_date_and_time_columns_are_combined(ingest_log, tmp_path):
    path = write_workbook(
        tmp_path / "a.xlsx", a=[["user", "item", "Date", "Time"], [1, 2, date(2024, 3, 1), time(9, 30)]]
    )
    assert ingest_log(path).get_rows("time") == [("2024-03-01 09:30:00",)]


def test_lists_layout_gives_one_event_per_item(ingest_log):
    result = ingest_log("0 5 6 7\n1 5\n2\n")
    assert result.pairs == [("0", "5"), ("0", "6"), ("0", "7"), ("1", "5")]
    assert result.facts["dropped"] == {"no item": 1}


@pytest.mark.parametrize("last_line", ["", "9 5\n"])
def test_ambiguous_layout_requires_setting(ingest_log, last_line):
    lines = "".join(f"{user} 20 30\n" for user in range(9)) + last_line
    with pytest.raises(InputError, match=r"data\.layout=table or data\.layout=lists"):
        ingest_log(lines)
    assert ("0", "30") in ingest_log(lines, layout="lists").pairs
    assert ("0", "30") not in ingest_log(lines, layout="table").pairs


@pytest.mark.parametrize("block_size", [7, 50, text_file.BLOCK_SIZE])
def test_quoted_fields_and_row_numbers_are_independent_of_block_size(ingest_log, monkeypatch, block_size):
    monkeypatch.setattr(text_file, "BLOCK_SIZE", block_size)
    lines = [
        "user,title,item",
        '1,"Mug, ""red""",a',
        '2,"Two\nlines",b',
        '3,12" pan,c',
        "broken",
        '4,"Open,d',
        "5,Pot,e",
    ]
    result = ingest_log("\n".join(lines), max_unreadable=0.5)
    assert result.pairs == list(zip("12345", "abcde", strict=True))
    assert result.catalogue["title"].to_list() == ['Mug, "red"', "Two\nlines", '12" pan', '"Open', "Pot"]
    assert result.rejected["row"].to_list() == [6]


def test_parquet_row_numbers_continue_across_batches(ingest_log, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "BATCH_SIZE", 2)
    pl.DataFrame({"user": range(5), "item": 1, "rating": [*"123x5"]}).write_parquet(tmp_path / "a.parquet")
    assert ingest_log(tmp_path / "a.parquet", max_unreadable=0.5).rejected["row"].to_list() == [4]


@pytest.mark.parametrize("separator", [",", "\t"])
def test_unmatched_quotes_do_not_merge_rows(ingest_log, separator):
    lines = 'user,item,title\n1,a,"Weird Al\n2,b,Hits\n3,c,Single 12"\n'
    assert ingest_log(lines.replace(",", separator)).pairs == [("1", "a"), ("2", "b"), ("3", "c")]


def test_json_key_first_occurring_late_is_read(ingest_log, write_file):
    review = {"asin": "0700", "helpful": [0, 1], "reviewTime": "09 1, 2009", "unixReviewTime": 1251763200}
    records = [review | {"reviewerID": f"A{index}"} for index in range(30)] + [
        review | {"reviewerID": "A", "overall": 4.0}
    ]
    path = write_file("reviews.json.gz", gzip.compress("\n".join(map(json.dumps, records)).encode()))
    assert ingest_log(path).get_rows()[:2] == [
        ("A", "0700", "2009-09-01 00:00:00", 4),
        ("A0", "0700", "2009-09-01 00:00:00", None),
    ]


@pytest.mark.parametrize(
    ("encoding", "location"), [("cp1252", "line 3"), ("utf-16", "line 1"), ("utf-16-le", "line .")]
)
def test_non_utf8_file_requires_encoding_setting(ingest_log, encoding, location):
    content = "user,item\n1,tea\n2,café\n".encode(encoding)
    with pytest.raises(InputError, match=rf"{location} is not utf-8 text.*data\.encoding="):
        ingest_log(content)
    assert ingest_log(content, encoding=encoding).pairs == [("1", "tea"), ("2", "café")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "the log is empty"),
        ("a.csv", "user,item\n", "the log is empty"),
        ("a.csv", "user,item\n,1\n", r"every row was dropped \(no user: 1\)"),
        ("a.csv.gz", gzip.compress(STANDARD_CSV.encode())[:-9], "corrupt or truncated"),
        ("a.parquet", FRAME.write_csv().replace("user", "PAR1", 1), "cannot be read"),
        ("a.xlsx", STANDARD_CSV, "cannot be read"),
        ("a.zip", "PK", "extract the archive first"),
        ("a.json", FRAME.write_json(), "Expected JSON Lines"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_invalid_file_error_reports_name_and_cause(ingest_log, write_file, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        ingest_log(write_file(name, content))


def test_find_files_returns_each_data_file_once(write_file, tmp_path):
    logs = [
        write_file(name, STANDARD_CSV) for name in ("_old.csv", "a.csv", "licences sold.csv", "sub [1]/b.csv")
    ]
    for name in ("README.txt", "_SUCCESS", ".DS_Store", "~$a.xlsx", "notes.md", "_temporary/c.csv"):
        write_file(name, "x")
    assert find_files([str(tmp_path), str(tmp_path / "a*.csv"), str(tmp_path / "sub [1]")]) == logs
    with pytest.raises(InputError, match=r"\*\.tsv: no such file or directory"):
        find_files([str(tmp_path / "*.tsv")])


def test_hive_partitions_become_columns(ingest_log, write_file, tmp_path):
    for day, shop, row in (("01", "UK", "1,a"), ("02", "UK", "1,b"), ("02", "FR", "2,c")):
        write_file(f"date=2024-05-{day}/shop={shop}/part.csv", f"user,item\n{row}\n")
    assert ingest_log(tmp_path, where="shop = UK").get_rows() == [
        ("1", "a", "2024-05-01 00:00:00"),
        ("1", "b", "2024-05-02 00:00:00"),
    ]


def test_time_column_overrides_partition_date(ingest_log, write_file):
    assert ingest_log(write_file("dt=2020-01-01/part.csv", STANDARD_CSV)).get_rows() == EVENTS


def test_heterogeneous_sources_merge_in_time_order(ingest_log, tmp_path):
    typed = {
        "Customer ID": [7.0, 7.0, None],
        "StockCode": [4, 1, 9],
        "InvoiceDate": [date(2024, 1, d) for d in (4, 1, 9)],
    }
    pl.DataFrame(typed).write_parquet(tmp_path / "a.parquet")
    result = ingest_log(
        tmp_path / "a.parquet",
        "movieId;userId;ts\n5;7;2024-01-05\n2;7;2024-01-02\n",
        "",
        "7\t3\t1704240000\n",
    )
    assert result.log.to_frame().select("user_id", "item_id").rows() == [("7", item) for item in "12345"]
    assert "log-1.csv: empty" in result.facts["columns"]


def test_backslash_escapes_and_doubled_quotes_are_unescaped(ingest_log):
    lines = [
        "user,title,item",
        r'1,"Say \"hi\", Ann",a',
        r'2,"12\"",b',
        r'3,"a\\b \"c\",d",c',
        r'4,"C:\dir\",d',
        '5,"Two \\"long\\",\nlines",e',
        '6,"Say ""hi""",f',
    ]
    result = ingest_log("\n".join(lines) + "\n")
    assert result.pairs == list(zip("123456", "abcdef", strict=True))
    titles = ['Say "hi", Ann', '12"', r'a\b "c",d', "C:\\dir\\", 'Two "long",\nlines', 'Say "hi"']
    assert result.catalogue["title"].to_list() == titles
