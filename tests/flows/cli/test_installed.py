"""Installation from a wheel and from a Git URL, offline, with the current environment's dependencies."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import venv
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest
import yaml

from recmodels.flows.cli.main import build_parser
from tests.server import start_server
from tests.shop import ROOT

COPY_SOURCES = re.findall(r"^COPY ([^-].*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
PACKAGED_PATHS = " ".join(COPY_SOURCES).split()
"""The files that the image is built from, which must therefore suffice for an installation."""
SQLITE_FLAGS = ("sqlite:///shop.db", "--set", "data.table=orders")


def get_environment():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run_checked_command(*arguments, cwd, **variables):
    result = subprocess.run(
        arguments, cwd=cwd, env=get_environment() | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    directory = tmp_path_factory.mktemp("repository")
    for name in PACKAGED_PATHS:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, directory / name, True, shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, directory)
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for git_arguments in ("init", "add .", "commit -m Package"):
        run_checked_command(*git, *git_arguments.split(), cwd=directory)
    return directory


def install_package(source, shop):
    """Install `source` in a new virtual environment, and return its `bin` directory.

    Also write `flows.py` and `tasks.py` to `shop.directory`, which must not shadow the package.
    """
    environment = shop.directory / "environment"
    venv.create(environment)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment, "platbase": environment}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = (environment / "bin" / "python", "-m", "pip", "install", "--disable-pip-version-check")
    run_checked_command(
        *pip,
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        source,
        cwd=shop.directory,
    )
    for name in ("flows.py", "tasks.py"):
        (shop.directory / name).write_text(
            "raise SystemExit('imported a module from the working directory')\n"
        )
    script = (
        "from recmodels.flows.cli import deployments as d; print(d.files('recmodels.flows') / 'prefect.yaml')"
    )
    deployments = Path(run_checked_command(pip[0], "-c", script, cwd=shop.directory).stdout.strip())
    assert deployments.is_relative_to(packages)
    assert deployments.read_text() == (ROOT / "prefect.yaml").read_text()
    return environment / "bin"


def write_sqlite_log(shop):
    with closing(sqlite3.connect(shop.directory / "shop.db")) as connection, connection:
        connection.execute("CREATE TABLE orders (user_id TEXT, item_id TEXT, time TEXT)")
        connection.executemany("INSERT INTO orders VALUES (?, ?, ?)", pl.read_csv(shop.log_file).rows())


def assert_serves_lists(recmodels, shop, lists, *flags):
    user_id = lists["user_id"][0]
    expected = lists.filter(user_id=user_id)["item_id"].to_list()
    with start_server(
        *flags, executable=recmodels, cwd=shop.directory, environment=get_environment()
    ) as client:
        assert [
            entry["item_id"] for entry in client.get(f"/v1/lists/main/{user_id}").json()["items"]
        ] == expected
        assert (
            client.post("/v1/recommend", json={"history": expected}).json()["items"][0]["source"] == "fold-in"
        )
        assert client.get("/static/swagger-ui-bundle.js").status_code == 200


def test_wheel_runs_without_prefect_server_and_serves(repository, shop, tmp_path):
    write_sqlite_log(shop)
    run_checked_command(
        sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", cwd=repository
    )
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert {name.split("/")[0].split("-")[0] for name in ZipFile(wheel).namelist()} == {"recmodels"}
    recmodels = install_package(wheel, shop) / "recmodels"
    result = run_checked_command(
        recmodels, "run", *SQLITE_FLAGS, "--output", "lists.parquet", cwd=shop.directory
    )
    assert "Published release 00001" in result.stdout
    second_result = run_checked_command(*result.args, cwd=shop.directory)
    assert "Nothing has changed" in second_result.stdout
    assert "Traceback" not in result.stderr + second_result.stderr
    lists = pl.read_parquet(shop.directory / "lists.parquet")
    assert lists["rank"].max() == 20
    assert_serves_lists(recmodels, shop, lists)


def test_git_url_install_runs_pipeline_and_serves(repository, shop, up):
    write_sqlite_log(shop)
    recmodels = install_package(f"git+{repository.as_uri()}", shop) / "recmodels"
    run_checked_command(
        recmodels, "run", *SQLITE_FLAGS, "--config", "shop.toml", cwd=shop.directory, PREFECT_API_URL=up.url
    )
    assert shop.dataset.get_live_release().is_intact()
    assert_serves_lists(recmodels, shop, pl.read_csv(shop.output), "--config", "shop.toml")


def test_container_files_match_the_command_line():
    for service in yaml.safe_load((ROOT / "compose.yaml").read_text())["services"].values():
        assert build_parser().parse_args(service["command"]).config == "recmodels.toml"
    assert set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)) == set(
        PACKAGED_PATHS
    )
