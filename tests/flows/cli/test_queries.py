import csv
import subprocess
import sys

import polars as pl
import pytest

from recmodels.flows.cli.main import main


def get_lake_flag(release):
    return f"--lake={release.bundle.directory.parents[3]}"


@pytest.fixture
def run_query(popular_release, capsys):
    def run_query(*arguments, release=popular_release, columns=("user_id", "item_id", "source")):
        assert main([*arguments, get_lake_flag(release)]) == 0
        rows = csv.DictReader(capsys.readouterr().out.splitlines())
        return [" ".join(row[column] for column in columns).strip() for row in rows]

    return run_query


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("u1 nobody -k 1", ["u1 c model", "nobody i trending"]),
        ("--user u1 -k 2 --deny c e", ["u1 d model", "u1 f model"]),
        ("u1 --allow a j --keep-seen", ["u1 a model", "u1 j model"]),
        ("--items a c -k 2", ["b fold-in", "d fold-in"]),
        ("u1 --items c -k 1", ["u1 d fold-in"]),
        ("u1 --set k=1", ["u1 c model"]),
        ('u1 -k 2 --deny e --set lists.deny=["c"]', ["u1 d model", "u1 f model"]),
        ("u1 --set lists.keep_seen=true k=1 name=shop", ["u1 a model"]),
    ],
)
def test_recommend_prints_expected_rows(run_query, arguments, expected):
    assert run_query("recommend", *arguments.split()) == expected


def test_similar_and_explain_print_expected_rows(run_query, ease_release):
    assert run_query("similar", "a", "-k", "2", columns=("similar_to", "item_id")) == ["a b", "a c"]
    user, item = ease_release.lists().row(0)[:2]
    expected = ease_release.explain(user, item)["title"].to_list()
    assert run_query("explain", user, item, release=ease_release, columns=("title",)) == expected


def test_history_file_is_parsed_with_published_settings(
    run_query, publish_release, nested_events, tmp_path, capsys
):
    data = {"user": "who", "where": ["status != void"], "k_core": 5, "before": "2024-06-01T00:00:00Z"}
    release, file = publish_release(nested_events, k=1, data=data), tmp_path / "today.csv"
    file.write_text(
        "who,item,status,time\nu0,b,paid,2024-07-01\nu0,c,void,2024-07-01\nnew,a,paid,2024-07-01\n"
    )
    assert run_query("recommend", f"--history={file}", release=release) == ["new b fold-in", "u0 c fold-in"]
    assert run_query("recommend", "u1", "u0", f"--history={file}", release=release) == [
        "u1 c model",
        "u0 c fold-in",
    ]
    assert main(["recommend", f"--history={file}", get_lake_flag(publish_release(nested_events))]) == 1
    assert "data.user=" in capsys.readouterr().err


def test_config_selects_release_for_output_file(popular_release, tmp_path):
    config = tmp_path / "shop.toml"
    config.write_text(f"lake = '{popular_release.bundle.directory.parents[3]}'\nname = 'shop'\n")
    assert main(["recommend", f"--config={config}", f"--output={tmp_path / 'lists.parquet'}"]) == 0
    assert pl.read_parquet(tmp_path / "lists.parquet").equals(popular_release.lists())


def test_set_flag_selects_lake_and_output(popular_release, tmp_path):
    overrides = [get_lake_flag(popular_release).removeprefix("--"), f"output={tmp_path / 'lists.parquet'}"]
    assert main(["recommend", "--set", *overrides]) == 0
    assert pl.read_parquet(tmp_path / "lists.parquet").equals(popular_release.lists())


def test_terminal_table_has_no_control_characters(publish_release, nested_events, capsys, monkeypatch):
    release = publish_release(
        nested_events, catalogue=pl.DataFrame({"item_id": ["b"], "title": ["Tea\x1b[2Jpot"]})
    )
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert main(["recommend", "u0", "-k", "1", get_lake_flag(release)]) == 0
    assert capsys.readouterr().out.split()[6:] == ["u0", "b", "1", "9.0000", "model", "Tea", "[2Jpot"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("recommend u0 u1 --items a", "at most one user"),
        ("recommend --items a --history x.csv", "not both"),
        ("recommend --history missing.csv", "missing.csv"),
        ("recommend --output lists.txt", "must end in"),
        ("recommend --set output=sqlite:///lists.db", "a query writes to one file"),
        ("similar a --per-category 0", "per_category"),
        ("explain u0 a --name other", "no dataset 'other'"),
        ("recommend u0 --set name=other", "no dataset 'other'"),
        ("recommend u0 --set seed=1", "--set seed has no effect"),
        ("recommend u0 --set data.user=who", "--set data.user has no effect"),
        ("recommend u0 --set lists.dney=[1]", "the nearest is 'deny'"),
    ],
)
def test_invalid_query_prints_one_line(popular_release, capsys, arguments, message):
    assert main([*arguments.split(), get_lake_flag(popular_release)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_stored_list_query_imports_no_torch_or_prefect(popular_release):
    script = (
        "import sys; from recmodels.flows.cli.main import main; main(sys.argv[1:]);"
        "print(sorted({'torch', 'prefect', 'scipy'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, "recommend", get_lake_flag(popular_release)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert (len(lines), lines[-1]) == (len(popular_release.lists()) + 2, "[]")


def test_closed_pipe_exits_with_zero(popular_release):
    script = "import sys; from recmodels.flows.cli.main import main; sys.stdin.read(); sys.exit(main(sys.argv[1:]))"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-c", script, "recommend", get_lake_flag(popular_release)], **pipes
    ) as process:
        process.stdout.close()
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
