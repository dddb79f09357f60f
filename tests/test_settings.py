import pytest

from recmodels.errors import InputError
from recmodels.settings import Settings


@pytest.fixture(autouse=True)
def working_directory(shop, monkeypatch):
    monkeypatch.chdir(shop.directory)


def test_overrides_merge_into_config_tables(shop):
    settings = shop.load_settings("biinfgcn.layers=4", "split.kind=random", "models=[]", "output=none")
    assert settings.by_model["biinfgcn"] == {"epochs": 8, "layers": 4}
    assert (settings.split.kind, settings.split.window_days) == ("random", 6)
    assert (settings.k, settings.models, settings.output) == (5, (), None)


def test_paths_resolve_against_config_or_working_directory(shop, monkeypatch):
    monkeypatch.chdir(shop.log_file.parent)
    settings = shop.load_settings("data.catalogue=items.csv")
    assert (settings.lake, settings.sources) == (shop.lake, (str(shop.log_file.parent),))
    assert settings.data.catalogue == shop.log_file.with_name("items.csv")


def test_to_table_round_trips_in_other_directory(shop, monkeypatch):
    settings = shop.load_settings("data.time=none", "data.since=2025-01-01", "schedule.timezone=Europe/Oslo")
    monkeypatch.chdir(shop.log_file.parent)
    assert Settings.load(base=settings.to_table()) == settings


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("modles=ease", "unknown setting 'modles'; the nearest is 'models'"),
        ("split.knd=time", "split: unknown setting 'knd'; the nearest is 'kind'"),
        ("models=lightgnc", "the nearest is 'lightgcn'"),
        ("ease=3", "write ease.KEY=VALUE"),
        ("k=0", "k: .*greater than or equal to 1"),
        ("name=../up", "name: use up to 60 letters"),
        ("k", "not KEY=VALUE"),
    ],
)
def test_load_error_names_invalid_setting(override, message):
    with pytest.raises(InputError, match=message):
        Settings.load(None, [override])


def test_run_rejects_unknown_key_of_unused_model(shop):
    with pytest.raises(InputError, match="lightgcn: unknown setting 'layer'; the nearest is 'layers'"):
        shop.run_pipeline("lightgcn.layer=2")


def test_load_raises_on_invalid_toml(shop):
    shop.config.write_text("k = ")
    with pytest.raises(InputError, match=r"shop\.toml: not valid TOML"):
        shop.load_settings()


def test_dataset_name_derives_from_source_paths():
    def get_dataset_name(*sources):
        return Settings.load(sources=list(sources)).dataset

    assert get_dataset_name("a/train.parquet") != get_dataset_name("b/train.parquet")
    assert get_dataset_name("a/train.parquet").startswith("train-")
    assert get_dataset_name("a.csv", "b.csv") == get_dataset_name("./b.csv", "a.csv")


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("log/old.csv", "log/old.csv"),
        ("log", "log/new.csv"),
        ("l*/*.csv", "log/new.csv"),
        ("log", "items.csv"),
    ],
)
def test_check_files_rejects_output_among_inputs(source, output):
    settings = Settings.load(None, ["data.catalogue=items.csv"], sources=[source], output=output)
    with pytest.raises(InputError, match="write it elsewhere"):
        settings.check_files()
