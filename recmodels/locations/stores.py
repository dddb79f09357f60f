"""Access to S3, Google Cloud Storage and Azure Blob Storage through fsspec."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from recmodels.errors import InputError
from recmodels.locations.drivers import import_driver, translate_driver_errors
from recmodels.locations.secrets import reveal_url
from recmodels.locations.urls import get_scheme

_FILE_SYSTEMS: dict[str, tuple[str, str, str, dict[str, Any]]] = {
    "s3": ("s3fs", "S3FileSystem", "s3", {}),
    "gs": ("gcsfs", "GCSFileSystem", "gcs", {}),
    "az": ("adlfs", "AzureBlobFileSystem", "azure", {"anon": False}),
}
"""The module, the class, the extra and the options of each scheme."""


@contextmanager
def open_store(url: str) -> Iterator[tuple[Any, str]]:
    """Yield the fsspec file system of `url` and its path, `bucket/key`, inside `translate_driver_errors`.

    The provider's SDK finds the credentials and the endpoint. Nothing is cached between calls.
    """
    module_name, class_name, extra, options = _FILE_SYSTEMS[get_scheme(url)]
    path = reveal_url(url).partition("://")[2]
    if ":" in path.partition("/")[0]:
        raise InputError(f"{url}: expected BUCKET/KEY; set credentials and endpoints in the environment")
    file_system_class = getattr(import_driver(module_name, extra), class_name)
    with translate_driver_errors(url):
        yield file_system_class(skip_instance_cache=True, use_listings_cache=False, **options), path
