import errno
import gzip
import io

import polars as pl
import pytest
from s3fs import S3FileSystem

from recmodels.data.settings import DataSettings
from recmodels.errors import InputError
from recmodels.locations.stores import open_store
from recmodels.pipeline.model_selection.fitting import ingest_data
from recmodels.pipeline.run import Run
from recmodels.settings import Settings
from recmodels.sources.ingest import parse_source, read_log
from recmodels.sources.objects import is_matched_by_url, list_objects
from tests.servers import open_truncating_proxy

LOG = b"user,item\nu1,a\nu2,b\n"
TABLE_FILES = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00000-9c12.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


@pytest.fixture
def put_objects(s3_url):
    def put_objects(contents):
        with open_store(s3_url) as (file_system, bucket):
            file_system.pipe({f"{bucket}/{key}": content for key, content in contents.items()})

    return put_objects


def test_url_names_an_object_a_prefix_or_a_glob(s3_url, put_objects):
    data_keys = ["log/2023/a.csv", "log/2024/b.csv", "log/2024/c.json", "log/d[1].csv"]
    other_keys = ["log/_SUCCESS", "log/README.md", "log/_temporary/e.csv", "log/.f.csv", "log-old/g.csv"]
    put_objects(dict.fromkeys([*data_keys, *other_keys], LOG))
    for pattern, expected in {
        "log": data_keys,
        "log/": data_keys,
        "log/2024/b.csv": data_keys[1:2],
        "log/d[1].csv": data_keys[3:],
        "log/202?": data_keys[:3],
        "log/*/*.csv": data_keys[:2],
        "log/**/*.csv": [*data_keys[:2], data_keys[3]],
    }.items():
        assert [source.name for source in list_objects(f"{s3_url}/{pattern}")] == [
            f"{s3_url}/{key}" for key in expected
        ]
    assert is_matched_by_url(f"{s3_url}/log/lists.csv", f"{s3_url}/log")
    assert not is_matched_by_url(f"{s3_url}/log-old/lists.csv", f"{s3_url}/log")
    for url in (f"{s3_url}/lo", f"{s3_url}-absent/log"):
        with pytest.raises(InputError, match="no such object"):
            list_objects(url)


def test_formats_and_partitions_are_read_as_in_files(s3_url, put_objects):
    parquet = io.BytesIO()
    pl.DataFrame({"user": ["u3"], "item": ["c"]}).write_parquet(parquet)
    put_objects({"date=2024-05-01/a.csv.gz": gzip.compress(LOG), "date=2024-05-02/b": parquet.getvalue()})
    events = read_log([s3_url]).to_frame()
    assert events.select("user_id", pl.col("time").dt.day()).rows() == [("u1", 1), ("u2", 1), ("u3", 2)]


def test_only_changed_objects_are_downloaded(s3_url, put_objects, tmp_path, monkeypatch):
    downloads, get_file = [], S3FileSystem._get_file

    async def record_download(self, path, *arguments, **options):
        downloads.append(path.partition("/")[2])
        await get_file(self, path, *arguments, **options)

    def ingest_objects(contents):
        put_objects(contents)
        downloads.clear()
        settings = Settings.load(sources=[s3_url], lake=tmp_path, data={"catalogue": f"{s3_url}/items.csv"})
        return ingest_data(Run(settings, "cpu")).source.facts["users"], downloads

    monkeypatch.setattr(S3FileSystem, "_get_file", record_download)
    contents = {"1.csv": LOG, "2.csv": LOG, "items.csv": b"item,title\na,A\n"}
    assert ingest_objects(contents) == (2, list(contents))
    assert ingest_objects(contents) == (2, [])
    assert ingest_objects({"2.csv": LOG.replace(b"u2", b"u3")}) == (3, ["2.csv"])


def test_object_that_changes_after_the_listing_is_a_transient_error(s3_url, put_objects, tmp_path):
    put_objects({"log.csv": LOG})
    (source,) = list_objects(s3_url)
    put_objects({"log.csv": LOG.replace(b"u2", b"u3")})
    with pytest.raises(OSError, match="changed while it was being read") as raised:
        parse_source(source, DataSettings(), tmp_path)
    assert raised.value.errno == errno.EAGAIN


def test_connection_that_ends_during_a_download_is_a_transient_error(
    s3_url, s3_server, put_objects, monkeypatch
):
    put_objects({"log.csv": LOG + b"u3,c\n" * 200_000})
    monkeypatch.setattr(S3FileSystem, "retries", 1)
    with open_truncating_proxy(s3_server.port, 100_000) as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        with pytest.raises(ConnectionResetError, match=f"{s3_url}/log.csv"):
            read_log([s3_url])


def test_errors_name_the_url(s3_url, put_objects, monkeypatch):
    put_objects({"log.csv": b"user,item,time\nu,a,soon\n", "broken.parquet": b"PAR1 and no more"})
    with pytest.raises(InputError, match=f"^{s3_url}/log.csv: 1 of 1 rows are unreadable"):
        read_log([f"{s3_url}/log.csv"])
    with pytest.raises(InputError, match=f"^{s3_url}/broken.parquet: the file cannot be read"):
        read_log([f"{s3_url}/broken.parquet"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-key")
    with pytest.raises(InputError, match=f"^{s3_url}: .*signature"):
        read_log([s3_url])


@pytest.mark.parametrize("table_format", TABLE_FILES)
def test_table_directory_is_never_read_as_loose_files(
    table_format, s3_url, put_objects, write_file, tmp_path
):
    contents = {
        f"events/{TABLE_FILES[table_format]}": b"{}",
        "events/data/part-0.csv": LOG,
        "other/log.csv": LOG,
    }
    put_objects(contents)
    for key, content in contents.items():
        write_file(key, content)
    for root in (s3_url, tmp_path):
        for pattern in ("", "events", "events/data", "events/data/*.csv", "events/data/part-0.csv"):
            with pytest.raises(InputError, match=f"^{root}/events/: {table_format} tables are not supported"):
                read_log([f"{root}/{pattern}"])
        assert len(read_log([f"{root}/*/log.csv"])) == 2
