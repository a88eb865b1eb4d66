"""Finds the backend for a URL, and keeps it for this process."""

import os
import re
from collections.abc import Mapping
from typing import Any

import fsspec
import fsspec.config

from tf2torch.errors import import_extra
from tf2torch.hosts.filesystems import options_in_url
from tf2torch.storage.paths import public_name
from tf2torch.storage.remote.azure import Azure
from tf2torch.storage.remote.backend import Backend
from tf2torch.storage.remote.gcs import GCS
from tf2torch.storage.remote.http import HTTP
from tf2torch.storage.remote.hub import Hub
from tf2torch.storage.remote.s3 import S3

_EXTRAS = {
    "s3": ("s3fs", "s3"),
    "s3a": ("s3fs", "s3"),
    "gs": ("gcsfs", "gcs"),
    "gcs": ("gcsfs", "gcs"),
    "http": ("aiohttp", "http"),
    "https": ("aiohttp", "http"),
}
# By the file system's class, so that one which the user registered in its place is used as it is.
_BACKENDS: dict[str, type[Backend]] = {
    "adlfs.spec.AzureBlobFileSystem": Azure,
    "gcsfs.core.GCSFileSystem": GCS,
    "huggingface_hub.hf_file_system.HfFileSystem": Hub,
    "s3fs.core.S3FileSystem": S3,
}

# A file system's event loop does not survive a fork, so each process makes its own. Inherited
# ones stay referenced: their finalizers would wait on that dead loop.
_made: dict[tuple[int, str, str], Backend] = {}


def backend_for(url: str, options: Mapping[str, Any]) -> Backend:
    protocol = url.partition("://")[0].lower()
    if re.search(r"::[\w+]+://", url):
        raise ValueError(
            f"Chained URLs such as {public_name(url)} are not supported. For a local cache "
            "of remote files, pass cache_mb=."
        )
    if protocol in _EXTRAS:
        import_extra(*_EXTRAS[protocol])
    kind = fsspec.get_filesystem_class(protocol)
    if protocol not in _EXTRAS:  # ftp, sftp, hdfs and Azure take their host from the URL
        options = {**options_in_url(kind, url), **options}
    key = (os.getpid(), protocol, repr(options))
    if key not in _made:
        kind = _without_grpc(kind)
        backend = HTTP if protocol in ("http", "https") else _BACKENDS.get(_name(kind), Backend)
        _made.setdefault(key, backend(kind, fsspec.config.apply_config(kind, dict(options))))
    return _made[key]


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _without_grpc(kind: type) -> type:
    """gcsfs's default class looks up each bucket over gRPC, which hangs in a forked worker.

    Only zonal buckets need that class, and gcsfs's own variable still asks for it.
    """
    is_default = _name(kind) == "gcsfs.extended_gcsfs.ExtendedGcsFileSystem"
    if is_default and "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT" not in os.environ:
        return next(base for base in kind.__mro__ if base.__module__ == "gcsfs.core")
    return kind
