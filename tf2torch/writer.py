"""Writes TFRecord files."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import Any, TypeVar

from tf2torch.files.find import normalize
from tf2torch.files.output import WINDOW_BITS, HiddenFile, publish
from tf2torch.files.paths import is_url, public_name
from tf2torch.native import Kind, _core
from tf2torch.runtime.arguments import megabytes
from tf2torch.schema.encode import encode_feature, encode_feature_list, encode_record
from tf2torch.schema.survey import quoted

T = TypeVar("T")

_COMPRESSED_NAME = re.compile(r"\.(gz|gzip|zlib|zz)(-\d+-of-\d+)?$", re.IGNORECASE)
_SEVERAL = -1  # in place of a kind, once the user has been warned


class TFRecordWriter:
    """Writes records to a hidden file, which takes the name `path` when the writer is closed.

    If the `with` block raises, nothing is left and an older file of that name is untouched.
    `compression` is None, "gzip" or "zlib".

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
        self._compression = str(compression).lower() if compression else None
        if self._compression not in (None, *WINDOW_BITS):
            raise ValueError(f"compression must be None, 'gzip' or 'zlib', not {compression!r}")
        self._shard_bytes = None if shard_mb is None else megabytes("shard_mb", shard_mb)
        if not compression and (suffix := _COMPRESSED_NAME.search(self.path)):
            wanted = "gzip" if suffix[1].lower().startswith("g") else "zlib"
            warnings.warn(
                f"{self.path} is named like a compressed file, but will not be one. Pass "
                f"compression={wanted!r}, or leave .{suffix[1]} out of the name.",
                stacklevel=2,
            )
        self._kinds: tuple[dict[str, int], dict[str, int]] = {}, {}  # of features, and of lists
        self._count, self._owner = 0, os.getpid()
        self._target = os.path.abspath(self.path)  # the working directory may change
        os.makedirs(os.path.dirname(self._target), exist_ok=True)
        self._files.append(HiddenFile(self._target, self._compression))

    def write(
        self,
        record: Mapping[str, Any] | bytes,
        feature_lists: Mapping[str, Iterable[Any]] | None = None,
    ) -> None:
        """Writes bytes as they are, a dict as an Example, and two dicts as a SequenceExample.

        Values are numbers, strings, lists, arrays or tensors, and are flattened. Integers are
        stored as int64, floats as float32, and None as missing. Each feature list is a sequence
        of such values. A record that is refused leaves the file as it was.
        """
        if not self._files:
            raise ValueError(f"the writer of {self.path} is closed")
        if isinstance(record, Mapping):
            payload = self._encode(record, feature_lists)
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
                self._files.append(file := HiddenFile(self._target, self._compression))
            file.write(frame)
        except BaseException:
            self._discard()
            raise
        self._count += 1

    def _encode(self, record: Mapping[str, Any], lists: Mapping[str, Any] | None) -> bytes:
        features = _encode_each(record, encode_feature)
        steps = _encode_each(lists or {}, _encode_steps)
        self._note_kinds(features.items(), self._kinds[0])
        if lists is None:
            return encode_record(features)
        self._note_kinds(((name, step) for name in steps for step in steps[name]), self._kinds[1])
        return encode_record(features, {name: encode_feature_list(steps[name]) for name in steps})

    def _note_kinds(self, features: Iterable[tuple[str, bytes]], kinds: dict[str, int]) -> None:
        for name, feature in features:
            # A Feature starts with the field number of its list, which is its kind.
            if not feature or (first := kinds.setdefault(name, feature[0] >> 3)) == feature[0] >> 3:
                continue
            if first != _SEVERAL:
                warnings.warn(
                    f"{self.path}, record {self._count}: feature {quoted(name)} is "
                    f"{Kind(feature[0] >> 3).name.lower()} here, but was "
                    f"{Kind(first).name.lower()} before, and no spec reads both. Give it one "
                    "type, such as 0.0 in place of 0.",
                    stacklevel=4,
                )
                kinds[name] = _SEVERAL

    def close(self) -> None:
        if not self._files:
            return
        try:
            self._files[-1].finish()
            paths, older = [self._target], list[str]()
            if self._shard_bytes:
                paths, older = _shard_set(self._target, len(self._files))
            publish([file.name for file in self._files], paths, older)
        except BaseException:
            self._discard()
            raise
        self._files, self.paths = [], paths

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
        files, self._files = self._files, []
        files[-1].finish()
        stem = files[0].name.removesuffix(".tmp")
        numbers = [f"-{number:05}" for number in range(len(files))] if files[1:] else [""]
        for file, number in zip(files, numbers, strict=True):
            os.replace(file.name, f"{stem}{number}.unfinished")
        warnings.warn(
            f"{self.path} was not written, because its writer was never closed. The records "
            f"are in {stem}{'-*' if files[1:] else ''}.unfinished.",
            stacklevel=1,
        )


def _shard_set(path: str, count: int) -> tuple[list[str], list[str]]:
    """The names of `count` shards, and of the files of any older set. A ".gz" stays last."""
    cut = found.start() if (found := _COMPRESSED_NAME.search(path)) else len(path)
    (folder, stem), suffix = os.path.split(path[:cut]), path[cut:]
    is_shard = re.compile(rf"{re.escape(stem)}-\d{{5,}}-of-\d{{5,}}{re.escape(suffix)}").fullmatch
    older = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if is_shard(name)]
    names = [f"{path[:cut]}-{number:05}-of-{count:05}{suffix}" for number in range(count)]
    return names, list(filter(os.path.isfile, older))


def _encode_steps(steps: Iterable[Any]) -> list[bytes]:
    if isinstance(steps, (str, bytes)):
        raise TypeError("a feature list must be a sequence of steps")
    return list(map(encode_feature, steps))


def _encode_each(values: Mapping[str, Any], encode: Callable[[Any], T]) -> dict[str, T]:
    encoded = {}
    for name, value in values.items():
        if not isinstance(name, str):
            raise TypeError(f"a feature's name must be a str, not {name!r}")
        try:
            encoded[name] = encode(value)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Cannot write feature {name!r}: {error}") from None
    return encoded
