"""`TFRecordWriter`."""

import os
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any

import numpy as np

from tf2torch.native import _core
from tf2torch.runtime.arguments import flag, megabytes
from tf2torch.storage.access import Storage
from tf2torch.storage.paths import normalize, public_name
from tf2torch.writer.destination import COMPRESSED_NAME
from tf2torch.writer.encoder import Encoder, Kinds
from tf2torch.writer.hidden_file import THREAD_NAME, WINDOW_BITS
from tf2torch.writer.shards import Output, Shard

_SERIALIZED = (bytes, bytearray, memoryview)


class TFRecordWriter:
    """Writes records to a hidden file, which takes the name `path` when the writer is closed.

    If the `with` block raises, nothing is left and an older file of that name is untouched.
    Closing refuses to replace what another writer or rank has just written. Once the writer is
    closed, `paths` lists its files.

    >>> with TFRecordWriter("train.tfrecord") as writer:
    ...     writer.write({"x": torch.rand(4), "label": 3, "name": "first"})
    ...     writer.write_batch({"x": torch.rand(2, 4), "label": [0, 1], "name": ["a", "b"]})

    Args:
        path: A file's name, or a URL.
        features: Specs, by key. What is written reads back equal under them, or is refused; but
            floats are rounded to the dtype.
        compression: "gzip" or "zlib". By default none, unless `path` ends in ".gz" or ".zlib".
        shard_mb: The records go to files of at most that many MiB before compression, named
            `path-00000-of-00003` and so on. They appear together, and replace an older such set.
        distributed: All ranks write one such set, in the order of the ranks. Each must close it.
        storage_options: For fsspec.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        features: Mapping[str, Any] | None = None,
        compression: str | None = None,
        shard_mb: float | None = None,
        distributed: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = normalize(path)
        self.paths: list[str] = []
        if os.path.isdir(self.path) or not os.path.basename(self.path):
            raise IsADirectoryError(f"{public_name(self.path)} is a folder; name a file in it")
        if compression is None and (suffix := COMPRESSED_NAME.search(self.path)):
            compression = "gzip" if suffix[1].lower().startswith("g") else "zlib"
        packing = str(compression).lower() if compression else None
        if packing and packing not in WINDOW_BITS:
            raise ValueError(f"compression must be None, 'gzip' or 'zlib', not {compression!r}")
        shard_bytes = None if shard_mb is None else megabytes("shard_mb", shard_mb)
        self._encoder = Encoder(specs_of(features))
        self._output = Output(
            self.path,
            packing,
            shard_bytes,
            flag("distributed", distributed),
            Storage(storage_options),
        )

    def write(
        self,
        record: Mapping[str, Any] | bytes,
        feature_lists: Mapping[str, Iterable[Any]] | None = None,
    ) -> None:
        """Writes a `record`: bytes as they are, and a dict as an Example.

        With `feature_lists`, another dict, it writes a SequenceExample whose context is `record`.

        Values are numbers, strings, lists, arrays or tensors, and are flattened. Without a spec,
        integers are stored as int64, floats as float32, and None as missing. Each feature list is
        a sequence of such values. A feature keeps its first type, so integers may follow floats,
        but not floats integers. A record that is refused leaves the file as it was.
        """
        self._require_open()
        if isinstance(record, Mapping):
            self._output.add_one(self._encoder.record(record, feature_lists))
        elif isinstance(record, _SERIALIZED) and feature_lists is None:
            self._output.add_one(_framed(record))
        else:
            raise TypeError(f"a record must be a dict or bytes, not {type(record).__name__}")

    def write_batch(self, batch: Mapping[str, Any] | Sequence[bytes]) -> None:
        """Writes a record for each row of a `batch`, many times sooner than `write` would.

        That is a dict of tensors, arrays, `Ragged`s and lists, on any device; or a list of
        serialized records. A list has an item for each row, unlike one from `default_collate`, so
        give a DataLoader `collate_fn=tf2torch.collate`. A refused batch leaves the file as it was.
        """
        self._require_open()
        if hasattr(batch, "items"):
            self._output.add(*self._encoder.batch(batch))  # type: ignore[arg-type]
        elif isinstance(batch, (list, tuple)) and all(isinstance(x, _SERIALIZED) for x in batch):
            frames = list(map(_framed, batch))
            self._output.add(b"".join(frames), np.array(list(map(len, frames)), np.int64))
        else:
            raise TypeError(
                f"a batch must be a dict with a row for each record in each value, or a list of "
                f"bytes, not {batch!r:.80}"
            )

    def _require_open(self) -> None:
        if not self._output.is_open:
            raise ValueError(f"the writer of {public_name(self.path)} is closed")

    def close(self) -> None:
        """Finishes the files, and gives them their names."""
        if self._output.is_open:
            self.paths = self._output.close(self._encoder.filled_kinds(), _require_same_kinds)

    def __enter__(self) -> "TFRecordWriter":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._output.discard(error)

    def __del__(self) -> None:
        # It may have been dropped by an error, so its records cannot be taken to be complete.
        output = getattr(self, "_output", None)
        if not (output and output.is_open and output.is_ours):
            return
        if threading.current_thread().name.startswith(THREAD_NAME):  # it would wait for itself
            threading.Thread(target=self.__del__).start()
        else:
            warnings.warn(
                f"{public_name(self.path)} was not written, because its writer was never closed. "
                f"The records are in {output.abandon()}.",
                stacklevel=1,
            )


def specs_of(features: Any) -> dict[str, Any]:
    if features is None or features is bytes:
        return {}
    if not isinstance(features, Mapping):
        raise TypeError(f"features must be a dict of specs, not {features!r:.80}")
    from tf2torch.schema.inference.infer import Declared, resolve_features  # which imports torch

    return resolve_features(Declared(features), lambda is_full: []) if features else {}


def _framed(payload: bytes | bytearray | memoryview) -> bytes:
    if len(payload := bytes(payload)) > _core.MAX_PAYLOAD:
        raise ValueError(f"the record has {len(payload)} bytes, and the limit is 2 GiB")
    return _core.frame(payload)


def _require_same_kinds(shards: list[Shard], kinds_by_rank: list[Kinds]) -> dict[str, bytes]:
    first: dict[tuple[str, bool], tuple[int, Any]] = {}
    for rank, kinds in enumerate(kinds_by_rank):
        for key, kind in kinds.items():
            other, theirs = first.setdefault(key, (rank, kind))
            if theirs != kind:
                raise TypeError(
                    f"Cannot write feature {key[0]!r}: it is {theirs.name.lower()} on rank "
                    f"{other}, but {kind.name.lower()} on rank {rank}, and no spec reads both."
                )
    return {}
