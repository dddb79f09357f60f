"""The commands `init`, `models`, `settings` and `completion`, `--version`, and the default config."""

import sqlite3
import subprocess
import tomllib
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import recmodels
from recmodels import settings
from recmodels.flows.cli import default_config
from recmodels.flows.cli.main import main
from recmodels.models.registry import MODELS
from tests.project import Project
from tests.shop import ROOT

HEADER = "OrderNo,customer_id,sku,product_name,qty,unit_price,order_date\n"


def write_orders(directory, header=HEADER, fee_id="SHIP"):
    """Write 120 orders of two products and a fee to `directory`. Every tenth is a guest's, and one is returned."""
    rows = []
    for index in range(120):
        user, date = (
            "" if index % 10 == 9 else f"c{index % 30}",
            f"2024-01-{1 + index // 5:02} 12:{index % 5:02}",
        )
        for item in (index % 12, 12 + index % 7):
            rows.append(f"o{index},{user},p{item},Product {item},2,4.50,{date}\n")
        rows.append(f"o{index},{user},{fee_id},Shipping fee,1,3,{date}\n")
    rows += ["o120,c0,p99,Vase,1,9,2024-01-24 13:00\n", "r1,c0,p99,Vase,-1,9,2024-01-24 14:00\n"]
    directory.mkdir(exist_ok=True)
    (directory / "orders.csv").write_text(header + "".join(rows))


@pytest.fixture
def empty_project(tmp_path):
    write_orders(tmp_path / "log")
    return Project(tmp_path)


def read_config(project):
    return tomllib.loads((project.directory / "recmodels.toml").read_text())


def test_init_and_run_without_arguments_publish_lists(empty_project):
    text = empty_project.run_cli("init log --model popular")
    assert "basket    OrderNo       o0 | o1 | o2" in text
    config = read_config(empty_project)
    assert (config["sources"], config["models"], "lists" in config) == (["log"], ["popular"], True)
    assert config["lists"] == {}
    assert config["data"] == {
        "user": "customer_id",
        "item": "sku",
        "time": "order_date",
        "quantity": "qty",
        "title": "product_name",
        "basket": "OrderNo",
        "price": "unit_price",
    }
    assert set(config["scenarios"]) == {
        "similar-items",
        "bought-together",
        "buy-again",
        "trending",
        "audience",
    }
    path = empty_project.directory / "recmodels.toml"
    path.write_text(path.read_text().replace("# deny =", "deny =").replace("# session =", "session ="))

    empty_project.run_cli("run")
    assert not {"SHIP", "p99"} & set(empty_project.read_output()["item_id"])
    assert len(pl.read_csv(empty_project.directory / "lists-bought-together.csv"))
    assert "session~o9" in recmodels.load(empty_project.lake).bundle.users


def test_init_replaces_a_config_only_with_force(empty_project):
    path = empty_project.directory / "recmodels.toml"
    path.write_text("k = 3\n")
    assert "the file exists" in empty_project.run_cli("init log", exit_code=1)
    assert path.read_text() == "k = 3\n"
    empty_project.run_cli("init log --force")
    assert "k" not in read_config(empty_project)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("init", "no log was given"),
        ("init absent", "no such file"),
        ("init .", "lists.csv"),
        ("init log --user buyer", "no column 'buyer'"),
        ("init log --config absent/a.toml", "does not exist"),
    ],
)
def test_failed_init_writes_nothing(empty_project, command, message):
    files = empty_project.read_files()
    assert message in empty_project.run_cli(command, exit_code=1)
    assert empty_project.read_files() == files


def test_text_from_the_log_stays_text_in_the_config_and_the_terminal(tmp_path):
    fee_id, column = 'x"]\\\n[gate]\x1b\x7f', 'Order "No" \\ #'
    quoted_id, quoted_column = ('"' + text.replace('"', '""') + '"' for text in (fee_id, column))
    write_orders(tmp_path / "log", HEADER.replace("OrderNo", quoted_column), quoted_id)
    project = Project(tmp_path)
    assert "\x1b" not in project.run_cli("init log")
    assert read_config(project)["data"]["basket"] == column
    config = tomllib.loads((tmp_path / "recmodels.toml").read_text().replace("# deny =", "deny ="))
    assert config["lists"]["deny"] == [fee_id]
    assert "gate" not in config


def test_config_in_another_directory_has_the_given_settings(empty_project):
    (empty_project.directory / "etc").mkdir()
    overrides = (
        '--set lists.deny=[1] --set data.basket=none --set ease.l2=5 --set \'lists.pins=[{"item": "p1"}]\''
    )
    empty_project.run_cli(
        f"init log --config etc/shop.toml --lake etc/lake --name shop --since -9d {overrides}"
    )
    loaded = settings.Settings.load(str(empty_project.directory / "etc/shop.toml"))
    assert loaded.sources == (str(empty_project.directory / "log"),)
    assert (loaded.lake, loaded.name) == (empty_project.directory / "etc/lake", "shop")
    assert (loaded.lists.deny, loaded.lists.pins[0].item) == (("1",), "p1")
    assert (loaded.data.basket, loaded.data.since, loaded.by_model) == ("none", "-9d", {"ease": {"l2": 5}})


def test_init_reads_a_database(empty_project):
    orders = pl.read_csv(empty_project.log / "orders.csv")
    with closing(sqlite3.connect(empty_project.directory / "shop.db")) as connection, connection:
        connection.execute(f"CREATE TABLE lines ({HEADER})")
        connection.executemany("INSERT INTO lines VALUES (?, ?, ?, ?, ?, ?, ?)", orders.rows())
    empty_project.run_cli("init sqlite:///shop.db --set data.table=lines")
    data = read_config(empty_project)["data"]
    assert (data["table"], data["basket"], data["price"]) == ("lines", "OrderNo", "unit_price")


def test_password_is_written_as_a_variable(empty_project):
    text = empty_project.run_cli("init log --test postgresql://ann:hunter2@127.0.0.1:1/shop")
    assert read_config(empty_project)["test"] == "postgresql://ann:${RECMODELS_PASSWORD}@127.0.0.1:1/shop"
    assert "set the environment variable RECMODELS_PASSWORD" in text


def test_default_config_applies_only_if_no_argument_identifies_a_dataset(empty_project):
    assert default_config.DEFAULT_CONFIG == settings.DEFAULT_CONFIG
    (empty_project.directory / "recmodels.toml").write_text("k = 7\n")
    assert empty_project.run_cli("settings k").startswith("k = 7\n")
    assert empty_project.run_cli("settings k --lake other").startswith("k = 20\n")


def test_settings_shows_the_values_of_tables_and_models(empty_project):
    text = empty_project.run_cli(
        "settings gate ease.l2 scenarios --set ease.l2=5 --set scenarios.top.type=trending"
    )
    assert "gate.collapse = 0.2\n    (number ≥ 0, ≤ 1) Fraction of" in text
    assert "ease.l2 = 5.0\n" in text
    assert 'scenarios.top.type = "trending"\n' in text
    assert "the nearest is 'data.since'" in empty_project.run_cli("settings data.sinse", exit_code=1)


def test_settings_reference_is_current(empty_project):
    expected = empty_project.run_cli("settings --reference")
    message = "regenerate it: recmodels settings --reference > docs/settings.md"
    assert (ROOT / "docs/settings.md").read_text() == expected, message


def test_models_lists_built_in_models_and_plug_ins(empty_project, tmp_path, monkeypatch):
    metadata = tmp_path / "site/own_models-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: own-models\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[recmodels.models]\nown = own_models:Own\nbroken = absent_package:Model\n"
    )
    source = (
        'from recmodels.models.popularity.popular import Popular\nclass Own(Popular):\n    """My model."""\n'
    )
    (tmp_path / "site/own_models.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path / "site")
    summaries = dict(line.split(maxsplit=1) for line in empty_project.run_cli("models").splitlines())
    assert list(summaries) == [*MODELS, "broken", "own"]
    assert summaries["own"] == "My model."
    assert "absent_package" in summaries["broken"]


def test_version_is_that_of_the_package(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert capsys.readouterr().out == f"recmodels {version}\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("ini", "init"),
        ("run --no-p", "--no-publish"),
        ("run --model item-k", "item-knn"),
        ("init log/or", "log/orders.csv"),
    ],
)
def test_bash_completes_commands_flags_models_and_files(empty_project, words, expected):
    script = empty_project.run_cli("completion bash")
    script += f"COMP_WORDS=(recmodels {words}); COMP_CWORD={len(words.split())}\n"
    script += '_shtab_recmodels; echo "${COMPREPLY[@]}"'
    result = subprocess.run(
        ["bash"], input=script, cwd=empty_project.directory, capture_output=True, text=True
    )
    assert result.stdout.split() == [expected]


def test_init_detects_the_columns_and_fees_of_online_retail(datasets, tmp_path):
    project = Project(tmp_path)
    directory = Path(datasets, "raw/online-retail")
    project.run_cli(f"init {directory}/by-day/2011-0[1-3]-* {directory}/*.parquet")
    config = tomllib.loads((tmp_path / "recmodels.toml").read_text().replace("# deny =", "deny ="))
    columns = [config["data"][role] for role in ("basket", "price", "quantity", "title")]
    assert columns == ["InvoiceNo|Invoice", "UnitPrice|Price", "Quantity", "Description"]
    assert {"POST", "D", "M", "C2"} <= set(config["lists"]["deny"])
