from concurrent.futures import ThreadPoolExecutor

import pytest

from recmodels.errors import InputError, RecmodelsError
from recmodels.lake.artifacts import Lake, Recipe
from recmodels.lake.cleanup import KeepSettings, clean_lake
from recmodels.lake.files import FORMAT, add_seal, hold_lock, write_json
from recmodels.lake.journal import Journal
from recmodels.lake.releases import Dataset, find_live_directory


@pytest.fixture
def dataset(tmp_path):
    (tmp_path / "uses").mkdir()
    with Lake(tmp_path).hold_shared_lock():
        return Dataset(tmp_path, "shop")


def publish_text(dataset, text, expected_pointer=None):
    pointer = dataset.pointer if expected_pointer is None else expected_pointer
    return dataset.publish_release(
        lambda output_directory: (output_directory / "lists").write_text(text), {"fingerprint": text}, pointer
    )


def test_publish_requires_expected_pointer(dataset):
    publish_text(dataset, "a")
    pointer = dataset.pointer
    second = publish_text(dataset, "b")
    assert publish_text(dataset, "b", pointer) == second
    with pytest.raises(RecmodelsError, match="run it again"):
        publish_text(dataset, "c", pointer)
    assert (dataset.get_live_release(), len(dataset.list_releases())) == (second, 2)


def test_rollback_selects_previously_live_release(dataset):
    first, second = publish_text(dataset, "a"), publish_text(dataset, "b")
    assert dataset.roll_back_release() == first
    publish_text(dataset, "c")
    assert dataset.roll_back_release() == first
    with pytest.raises(InputError, match="no earlier release"):
        dataset.roll_back_release()
    assert dataset.roll_back_release("2") == dataset.roll_back_release(second.name) == second


def test_rollback_rejects_corrupt_or_unknown_release(dataset):
    first, second = publish_text(dataset, "a"), publish_text(dataset, "b")
    (first.directory / "lists").write_text("x")
    for to, message in ((None, "is corrupt"), ("9", "no release '9'")):
        with pytest.raises(InputError, match=message):
            dataset.roll_back_release(to)
    assert dataset.get_live_release() == second


def test_rollback_ignores_files_missing_from_manifest(dataset):
    first, _ = publish_text(dataset, "a"), publish_text(dataset, "b")
    (first.directory / ".DS_Store").write_text("view settings")
    assert dataset.roll_back_release() == first


def test_rollback_replaces_live_release_with_corrupt_manifest(dataset):
    first, second = publish_text(dataset, "a"), publish_text(dataset, "b")
    (second.directory / "manifest.json").write_text("{")
    assert dataset.roll_back_release() == first


def test_find_live_directory_rejects_newer_format(dataset):
    release = publish_text(dataset, "a")
    write_json(release.directory / "manifest.json", add_seal(release.manifest | {"format": FORMAT + 1}))
    with pytest.raises(InputError, match="upgrade recmodels"):
        find_live_directory(dataset.lake)


def test_clean_retains_live_and_newest_releases(dataset):
    releases = [publish_text(dataset, text) for text in "abcde"]
    dataset.roll_back_release("1")
    clean_lake(dataset.lake, lambda _: KeepSettings(releases=2))
    assert dataset.list_releases() == [releases[0], *releases[3:]]


@pytest.mark.parametrize("directory", ["locks", "keys", "datasets/shop/releases"])
def test_clean_removes_stale_temporary_directories(dataset, directory):
    temporary_directory = dataset.lake / directory / f".draft-{32 * 'a'}"
    temporary_directory.mkdir(parents=True)
    clean_lake(dataset.lake, lambda _: KeepSettings())
    assert not temporary_directory.exists()


def test_clean_blocks_while_shared_lock_is_held(dataset):
    temporary_directory = dataset.lake / "artifacts" / f".draft-{32 * 'a'}"
    temporary_directory.mkdir(parents=True)
    with ThreadPoolExecutor() as executor, Lake(dataset.lake).hold_shared_lock():
        clean_future = executor.submit(clean_lake, dataset.lake, lambda _: KeepSettings())
        with hold_lock(dataset.lake / "lock", shared=True, wait=False), pytest.raises(TimeoutError):
            clean_future.result(0.2)
        assert temporary_directory.exists()
    assert not temporary_directory.exists()


def test_clean_preserves_user_files_in_lake_directories(dataset):
    publish_text(dataset, "a")
    md5 = "0123456789abcdef" * 2
    names = f"""artifacts/a.png artifacts/{md5}/model.pkl artifacts/.draft-notes checkpoints/a.pt
        checkpoints/model-{md5}.pt keys/a.json keys/api-{md5}.json locks/a locks/door-{md5} reports/shop/1.html
        reports/shop/20240101T0000Z.html reports/shop/20240102T0000Z.html reports/old/.draft-2 uses/sql/query
        uses/sql/nested/a datasets/photos/releases/2023-01-01Z/a datasets/photos/releases/2024-01-01Z/a"""
    files = [dataset.lake / name for name in names.split()]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("user data")
    clean_lake(dataset.lake, lambda _: KeepSettings(releases=1))
    assert all(file.exists() for file in files)


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_clean_removes_unused_keys_of_any_stage_name(dataset, is_corrupt):
    recipe = Recipe("new-stage", {})
    Lake(dataset.lake).get_or_build(recipe, lambda output_directory: {})
    if is_corrupt:
        (dataset.lake / "keys" / f"{recipe.key}.json").write_text("{")
        Journal(dataset.journals / "query").record_key(recipe.key)
    clean_lake(dataset.lake, lambda _: KeepSettings())
    assert not list(dataset.lake.rglob("new-stage-*"))
    assert not list(dataset.lake.glob("artifacts/*"))


def test_release_names_are_unique_across_datasets(tmp_path):
    datasets = [Dataset(tmp_path, name) for name in "abc"]
    names = {
        dataset.publish_release(lambda directory: None, {"fingerprint": ""}, {}).name for dataset in datasets
    }
    assert names == {dataset.list_releases()[0].name for dataset in datasets}
    assert len(names) == 3
