"""Argument parsing, error messages and exit codes of the command line."""

import shutil
import subprocess
import sys

import polars as pl
import pytest

from recmodels.data.log import Log
from recmodels.flows.cli.arguments import build_flow_parameters
from recmodels.flows.cli.main import build_parser, main
from recmodels.settings import Settings
from tests.shop import ROOT, find_free_port, run_command

RUN_COMMAND = ("recmodels", "run", "--config", "shop.toml")


def test_flags_map_to_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = (
        "run a.csv --user 1 --item true --time none --model ease --model svd --k 3 --no-publish --set seed=4"
    )
    settings = Settings.load(**build_flow_parameters(build_parser().parse_args(flags.split())))
    assert (settings.data.user, settings.data.item, settings.data.time) == ("1", "true", "none")
    assert (settings.models, settings.k, settings.publish, settings.seed) == (("ease", "svd"), 3, False, 4)
    assert settings.sources == (str(tmp_path / "a.csv"),)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "no log was given"),
        ("run absent.csv", "absent.csv: no such file"),
        ("run --config absent.toml", "absent.toml: No such file"),
        ("run log --model eese", "the nearest is 'ease'"),
        ("run log --set sed=1", "the nearest is 'seed'"),
        ("run log --output lists.xml", "must end in"),
        ("run --rerun svd", "holds no dataset"),
        ("up", "no log was given"),
        ("status", "holds no dataset"),
        ("rollback", "holds no dataset"),
        ("clean", "no lake"),
    ],
)
def test_invalid_arguments_print_one_line_and_create_no_lake(shop, monkeypatch, capsys, line, message):
    monkeypatch.chdir(shop.directory)
    assert main(line.split()) == 1
    (error_line,) = capsys.readouterr().err.splitlines()
    assert message in error_line
    assert not (shop.directory / "data_lake").exists()


@pytest.mark.parametrize(
    ("content", "message"), [("user_id,colour\nann,red\n", "item"), ("user_id,item_id\n", "the log is empty")]
)
def test_invalid_log_prints_its_report_and_one_error_and_preserves_live_release(shop, up, content, message):
    live, lists = shop.run_pipeline().release, shop.output.read_bytes()
    shop.log_file.write_text(content)
    result = up.run_command(*RUN_COMMAND, cwd=shop.directory)
    assert (result.returncode, result.stdout) == (1, "")
    report_line, error_line = result.stderr.splitlines()
    assert report_line == f"Report: {shop.dataset.list_reports()[-1]}"
    assert "old.csv" in error_line and message in error_line
    assert (shop.dataset.get_live_release().directory, shop.output.read_bytes()) == (live, lists)


@pytest.mark.parametrize("value", ["0", "-1", "1.5", "many"])
def test_parser_rejects_trials_that_are_not_positive_integers(capsys, value):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["tune", f"--trials={value}"])
    assert f"--trials: expected a positive int, got '{value}'" in capsys.readouterr().err


def test_memory_error_prints_one_line(monkeypatch, capsys):
    monkeypatch.setattr(
        "recmodels.pipeline.operations.status.format_status", lambda settings: bytearray(2**62)
    )
    assert main(["status"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "out of memory" in line


def test_unreachable_server_prints_one_line(shop):
    result = run_command(
        *RUN_COMMAND, cwd=shop.directory, PREFECT_API_URL=f"http://127.0.0.1:{find_free_port()}/api"
    )
    (error_line,) = result.stderr.splitlines()
    assert (result.returncode, "no Prefect server responds" in error_line) == (1, True)


def test_cached_run_imports_no_model_library(shop, up):
    shop.run_pipeline("models=biinfgcn")
    result = up.run_command(
        *RUN_COMMAND, "--model", "biinfgcn", cwd=shop.directory, PYTHONPROFILEIMPORTTIME="1"
    )
    assert "Nothing has changed" in result.stdout
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported_modules & {"prefect", "torch", "gensim", "sklearn", "matplotlib"} == {"prefect"}


def test_unchanged_run_without_api_url_imports_neither_prefect_nor_model_library(shop):
    shop.run_pipeline()
    expected_summary, expected_lists = shop.run_pipeline().summary, shop.output.read_bytes()
    earlier_report = shop.dataset.list_reports()[-1]
    shop.output.unlink()
    home = shop.directory / "prefect"
    result = run_command(
        *RUN_COMMAND, cwd=shop.directory, PYTHONPROFILEIMPORTTIME="1", PREFECT_HOME=str(home)
    )
    expected_summary = expected_summary.replace(earlier_report.name, shop.dataset.list_reports()[-1].name)
    assert (result.stdout, shop.output.read_bytes()) == (f"{expected_summary}\n", expected_lists)
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not imported_modules & {"prefect", "torch", "gensim", "sklearn"}
    assert not home.exists()


def test_api_url_in_prefect_config_file_takes_precedence_over_temporary_server(shop):
    (shop.directory / "prefect.toml").write_text(f'api.url = "http://127.0.0.1:{find_free_port()}/api"')
    assert "no Prefect server responds" in run_command(*RUN_COMMAND, cwd=shop.directory).stderr


def test_rerun_without_sources_uses_published_settings(shop, up):
    first = shop.run_pipeline("k=3").release
    result = up.run_command(
        "recmodels", "run", "--lake", shop.lake, "--rerun", "publish", cwd=shop.log_file.parent
    )
    assert result.returncode == 0, result.stderr
    lists = pl.read_csv(shop.output)
    assert (lists["rank"].max(), lists["release"][0] != first.name) == (3, True)


def test_status_reflects_rollback_and_clean(shop, capsys):
    first = shop.run_pipeline().release
    shop.run_pipeline("k=3")
    shop.run_pipeline("k=4")
    for line in ("rollback --to 1", "clean --keep 1", "status"):
        assert main([*line.split(), "--lake", str(shop.lake)]) == 0
    assert f"live  {first.name}" in capsys.readouterr().out
    assert [release.name[:5] for release in shop.dataset.list_releases()] == ["00001", "00003"]


def test_source_code_change_invalidates_cache(shop, tmp_path):
    shop.run_pipeline()
    copy = tmp_path / "copy" / "recmodels"
    shutil.copytree(ROOT / "recmodels", copy)
    code = (
        "import sys; from recmodels.pipeline.graph import run_pipeline; from recmodels.settings import Settings\n"
        "print({work.cached for work in run_pipeline(Settings.load(sys.argv[1]), until='split').timings})"
    )

    def get_cached_flags():
        command = [sys.executable, "-c", code, shop.config]
        return subprocess.run(
            command, cwd=copy.parent, capture_output=True, text=True, check=True
        ).stdout.strip()

    assert get_cached_flags() == "{True}"
    with (copy / "data" / "histories.py").open("a") as file:
        file.write("CHANGED = True\n")
    assert get_cached_flags() == "{False}"


@pytest.mark.parametrize("flags", ["--since -2d", "--since=-2d", "--set data.since=-2d"])
def test_relative_window_is_accepted_as_flag(project, flags):
    project.run_pipeline(flags)
    assert Settings.from_published(project.dataset).data.since == "-2d"
    assert Log.load(project.dataset.get_live_release().directory / "log").events["time"].min().day == 8
