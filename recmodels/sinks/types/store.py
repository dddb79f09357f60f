"""An object in S3, Google Cloud Storage or Azure Blob Storage. An upload becomes visible only when complete."""

import json
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from recmodels.errors import InputError
from recmodels.locations.secrets import reveal_url
from recmodels.locations.stores import open_store
from recmodels.sinks.files import SUFFIXES, write_frame
from recmodels.sinks.sink import Sink, SinkContent, SinkState, find_marker


class StoreObject(Sink):
    """The marker is in the object `_NAME.recmodels` beside it, which Spark and Hive skip."""

    def check_address(self) -> None:
        if self._file_extension not in SUFFIXES:
            raise InputError(f"{self}: an output object must end in one of {', '.join(SUFFIXES)}")

    def read_state(self) -> SinkState | None:
        with open_store(self.url) as (file_system, path):
            try:
                checksum = file_system.checksum(path)
            except FileNotFoundError:
                return None
            with suppress(FileNotFoundError, ValueError):
                record = json.loads(file_system.cat_file(_get_marker_path(path)))
                release = record["release"] if record.get("checksum") == checksum else None
                return SinkState(find_marker(record["marker"]), release)
            return SinkState(None)

    def replace_lists(self, content: SinkContent, state: SinkState | None) -> None:
        with TemporaryDirectory() as directory, open_store(self.url) as (file_system, path):

            def write_marker(**values: Any) -> None:
                record = json.dumps({"marker": content.marker, **values})
                file_system.pipe_file(_get_marker_path(path), record.encode())

            with (local_path := Path(directory, "lists")).open("wb") as file:
                write_frame(content.lists, file, self._file_extension)
            write_marker()  # first, so that no interruption leaves an object without a marker
            file_system.put_file(str(local_path), path)
            write_marker(release=content.lists["release"].first(), checksum=file_system.checksum(path))

    @property
    def _file_extension(self) -> str:
        return PurePosixPath(reveal_url(self.url)).suffix.lower()


def _get_marker_path(path: str) -> str:
    directory, _, name = path.rpartition("/")
    return f"{directory}/_{name}.recmodels"
