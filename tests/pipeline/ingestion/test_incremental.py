import re
import shutil
import time

import pytest

from recmodels.data.log import Log
from recmodels.errors import InputError
from recmodels.lake.cleanup import KeepSettings, clean_lake
from recmodels.locations.databases import quote_identifier
from recmodels.locations.urls import get_scheme
from recmodels.pipeline.model_selection.fitting import ingest_data
from recmodels.pipeline.run import Run
from recmodels.settings import Settings
from recmodels.sources.ingest import read_log
from tests.servers import execute_sql
from tests.shop_tables import EVENT_COLUMNS, create_table, generate_events, insert_rows


class EventTable:
    def __init__(self, url, lake, caplog):
        self.url, self.lake, self.caplog = url, lake, caplog
        self.data = {"table": "events", "cursor_column": "line", "cursor_overlap": 9, "weight": "Quantity"}
        create_table(url, "events", EVENT_COLUMNS, generate_events(0, 100))

    def add_events(self, start, stop):
        insert_rows(self.url, "events", generate_events(start, stop))

    def update_quantity(self, line):
        column = quote_identifier("Quantity", get_scheme(self.url))
        execute_sql(self.url, f"UPDATE events SET {column} = 77 WHERE line = {line}")

    def read_rows(self, rerun=(), is_current=True):
        """Ingest the table, compare the log with an uncached full read, and return the number of rows read."""
        settings = Settings.load(sources=[self.url], lake=self.lake, data=self.data)
        run = Run(settings, "cpu", rerun)
        self.caplog.clear()
        with self.caplog.at_level("INFO", "recmodels"), run.lake.hold_shared_lock():
            self.artifact = ingest_data(run).source
        events = Log.load(self.artifact.directory / "log").to_frame()
        assert events.equals(read_log([self.url], settings.data).to_frame()) == is_current
        return int(re.search(r"read (\d+) of", self.caplog.text)[1])


@pytest.fixture
def table(sqlite_url, tmp_path, caplog):
    return EventTable(sqlite_url, tmp_path / "lake", caplog)


@pytest.mark.parametrize("cursor_column", ["line", "created at"])
def test_only_new_rows_and_the_overlap_are_read(database_url, cursor_column, tmp_path, caplog):
    table = EventTable(database_url, tmp_path / "lake", caplog)
    table.data["cursor_column"] = cursor_column
    assert table.read_rows() == 100
    assert table.read_rows() == 10
    assert table.artifact.cached
    for start in (200, 300):
        table.add_events(start, start + 30)
        assert table.read_rows() == 40
    assert (table.artifact.facts["files"], table.artifact.facts["rows"]) == (1, 160)


def test_late_updated_and_null_rows_in_the_overlap_are_read(table):
    table.add_events(101, 103)
    table.read_rows()
    table.add_events(100, 101)
    table.update_quantity(95)
    insert_rows(table.url, "events", [(None, *generate_events(500, 501)[0][1:])])
    assert table.read_rows() == 12


@pytest.mark.parametrize(
    ("statement", "row_count", "reason"),
    [
        ("DELETE FROM events WHERE line = 3", 99, "changed from 90 to 89"),
        ("INSERT INTO events SELECT * FROM events WHERE line = 3", 101, "changed from 90 to 91"),
        ("UPDATE events SET line = 200 WHERE line = 3", 100, "changed from 90 to 89"),
        ("ALTER TABLE events ADD COLUMN rating INTEGER DEFAULT 5", 100, "the columns changed"),
    ],
)
def test_change_before_the_overlap_causes_a_full_read(table, statement, row_count, reason, caplog):
    table.read_rows()
    execute_sql(table.url, statement)
    assert table.read_rows() == row_count
    assert reason in caplog.text
    assert table.read_rows() == 10


def test_old_update_is_read_on_request_and_after_a_week(table, monkeypatch):
    table.read_rows()
    table.update_quantity(3)
    assert table.read_rows(is_current=False) == 10
    assert table.read_rows(rerun=("ingest",)) == 100
    table.update_quantity(4)
    start_time = time.time()
    monkeypatch.setattr(time, "time", lambda: start_time + 6 * 86_400)
    assert table.read_rows(is_current=False) == 10
    monkeypatch.setattr(time, "time", lambda: start_time + 7 * 86_400 - 60)
    assert table.read_rows() == 100


def test_clean_up_retains_segments_and_a_lost_one_is_read_again(table):
    table.read_rows()
    for start in (100, 120):
        table.add_events(start, start + 20)
        assert table.read_rows() == 30
        clean_lake(table.lake, lambda dataset: KeepSettings())
    segments = [path.parent for path in table.lake.glob("artifacts/*/source.txt")]
    shutil.rmtree(next(path for path in segments if not (path / "cursor.json").exists()))
    assert table.read_rows() == 140


def test_unreadable_rows_count_against_the_entire_table(table):
    table.data["cursor_overlap"] = 0
    insert_rows(table.url, "events", [(100, "user", "item", "soon", 1, None)])
    assert table.read_rows() == 101
    assert table.artifact.facts["dropped"] == {"unreadable": 1}


def test_table_within_the_overlap_is_read_entirely(table):
    table.data["cursor_overlap"] = 1000
    assert [table.read_rows(), table.read_rows()] == [100, 100]


def test_unknown_cursor_column_is_refused(table):
    table.data["cursor_column"] = "updated"
    with pytest.raises(InputError, match="there is no column 'updated'"):
        table.read_rows()
