"""`TFRecordWriter`."""

import os
import warnings
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import Any

from tf2torch.native import _core
from tf2torch.runtime.arguments import megabytes
from tf2torch.storage.paths import is_url, normalize, public_name
from tf2torch.storage.publish import WINDOW_BITS, HiddenFile
from tf2torch.writer.destination import COMPRESSED_NAME, Destination, TakenError
from tf2torch.writer.kinds import Encoder


class TFRecordWriter:
    """Writes records to a hidden file, which takes the name `path` when the writer is closed.

    If the `with` block raises, nothing is left and an older file of that name is untouched.
    `compression` is "gzip" or "zlib". By default there is none, unless `path` ends in ".gz" or
    ".zlib". Closing refuses to replace what another writer or rank has just written.

    With `shard_mb`, the records go to files of at most that many MiB before compression, named
    `path-00000-of-00003` and so on. They appear together, and replace an older such set. Once the
    writer is closed, `paths` lists its files.

    >>> with TFRecordWriter("train.tfrecord") as writer:
    ...     writer.write({"x": torch.rand(4), "label": 3, "name": "first"})
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        compression: str | None = None,
        shard_mb: float | None = None,
    ) -> None:
        self._files: list[HiddenFile] = []  # empty once closed
        self.path = normalize(path)
        self.paths: list[str] = []
        if is_url(self.path):
            raise ValueError(f"Write a local file and upload it to {public_name(self.path)}")
        if os.path.isdir(self.path) or not os.path.basename(self.path):
            raise IsADirectoryError(f"{self.path} is a folder; name a file in it")
        if compression is None and (suffix := COMPRESSED_NAME.search(self.path)):
            compression = "gzip" if suffix[1].lower().startswith("g") else "zlib"
        self._compression = str(compression).lower() if compression else None
        if self._compression not in (None, *WINDOW_BITS):
            raise ValueError(f"compression must be None, 'gzip' or 'zlib', not {compression!r}")
        self._shard_bytes = None if shard_mb is None else megabytes("shard_mb", shard_mb)
        self._encoder, self._owner = Encoder(), os.getpid()
        self._destination = Destination(self.path, bool(self._shard_bytes))
        self._files.append(HiddenFile(self._destination.model, self._compression))

    def write(
        self,
        record: Mapping[str, Any] | bytes,
        feature_lists: Mapping[str, Iterable[Any]] | None = None,
    ) -> None:
        """Writes a `record`: bytes as they are, and a dict as an Example.

        With `feature_lists`, another dict, it writes a SequenceExample whose context is `record`.

        Values are numbers, strings, lists, arrays or tensors, and are flattened. Integers are
        stored as int64, floats as float32, and None as missing. Each feature list is a sequence
        of such values. A feature keeps its first type, so integers may follow floats, but not
        floats integers. A record that is refused leaves the file as it was.
        """
        if not self._files:
            raise ValueError(f"the writer of {self.path} is closed")
        if isinstance(record, Mapping):
            payload = self._encoder.encode(record, feature_lists)
        elif isinstance(record, (bytes, bytearray, memoryview)) and feature_lists is None:
            payload = bytes(record)
        else:
            raise TypeError(f"a record must be a dict or bytes, not {type(record).__name__}")
        if len(payload) > _core.MAX_PAYLOAD:
            raise ValueError(f"the record has {len(payload)} bytes, and the limit is 2 GiB")
        frame, file = _core.frame(payload), self._files[-1]
        try:
            if self._shard_bytes and file.size and file.size + len(frame) > self._shard_bytes:
                file.finish()
                self._files.append(file := HiddenFile(self._destination.model, self._compression))
            file.write(frame)
        except BaseException:
            self._discard()
            raise

    def close(self) -> None:
        """Finishes the files, and gives them their names."""
        if not self._files:
            return
        try:
            self._files[-1].finish()
            self.paths = self._destination.publish([file.name for file in self._files])
        except TakenError as error:
            kept = self._set_aside()
            raise FileExistsError(f"{error} This writer's records are in {kept}") from None
        except BaseException:
            self._discard()
            raise
        self._files = []

    def _set_aside(self) -> str:
        """Keeps the finished files under hidden names, and returns a pattern for those."""
        files, self._files = self._files, []
        stem = files[0].name.removesuffix(".tmp")
        numbers = [f"-{number:05}" for number in range(len(files))] if files[1:] else [""]
        for file, number in zip(files, numbers, strict=True):
            os.replace(file.name, f"{stem}{number}.unfinished")
        return f"{stem}{'-*' if files[1:] else ''}.unfinished"

    def _discard(self) -> None:
        files, self._files = self._files, []
        for file in files if self._owner == os.getpid() else ():
            file.discard()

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
            self._discard()

    def __del__(self) -> None:
        # It may have been dropped by an error, so its records cannot be taken to be complete.
        if not self._files or self._owner != os.getpid():
            return
        self._files[-1].finish()
        warnings.warn(
            f"{self.path} was not written, because its writer was never closed. The records "
            f"are in {self._set_aside()}.",
            stacklevel=1,
        )
