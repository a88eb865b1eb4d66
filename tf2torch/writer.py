"""Writes TFRecord files."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import Any

from isal import isal_zlib

from tf2torch.files.cache import replacing
from tf2torch.files.find import normalize
from tf2torch.files.paths import is_url, public_name
from tf2torch.native import _core
from tf2torch.schema.encode import encode_feature, encode_feature_list, encode_record

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_BUFFER = 256 << 10


class TFRecordWriter:
    """Writes records to a hidden file, which takes the name `path` when the writer is closed.

    If the `with` block raises, nothing is left and an older file of that name is untouched.
    `compression` is None, "gzip" or "zlib".

    >>> with TFRecordWriter("train.tfrecord") as writer:
    ...     writer.write({"x": torch.rand(4), "label": 3, "name": "first"})
    """

    def __init__(self, path: str | os.PathLike[str], *, compression: str | None = None) -> None:
        self._stack: contextlib.ExitStack | None = None
        self.path = normalize(path)
        if is_url(self.path):
            raise ValueError(f"Write a local file and upload it to {public_name(self.path)}")
        if os.path.isdir(self.path):
            raise IsADirectoryError(f"{self.path} is a folder; name a file in it")
        bits = _WINDOW_BITS.get(str(compression).lower())
        if compression and not bits:
            raise ValueError(f"compression must be None, 'gzip' or 'zlib', not {compression!r}")
        self._compressor = isal_zlib.compressobj(3, wbits=bits) if bits else None
        self._pending = bytearray()
        self._owner = os.getpid()
        os.makedirs(os.path.dirname(self.path) or ".", exist_ok=True)
        stack = contextlib.ExitStack()
        self._file = stack.enter_context(replacing(self.path))
        self._stack = stack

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
        if self._stack is None:
            raise ValueError(f"the writer of {self.path} is closed")
        if isinstance(record, Mapping):
            lists = None if feature_lists is None else _encode_each(feature_lists, _encode_steps)
            payload = encode_record(_encode_each(record, encode_feature), lists)
        elif isinstance(record, (bytes, bytearray, memoryview)) and feature_lists is None:
            payload = bytes(record)
        else:
            raise TypeError(f"a record must be a dict or bytes, not {type(record).__name__}")
        if len(payload) > _core.MAX_PAYLOAD:
            raise ValueError(f"the record has {len(payload)} bytes, and the limit is 2 GiB")
        self._pending += _core.frame(payload)
        if len(self._pending) >= _BUFFER:
            try:
                self._flush()
            except BaseException:
                self._discard()
                raise

    def _flush(self) -> None:
        data = self._compressor.compress(self._pending) if self._compressor else self._pending
        self._file.write(data)
        self._file.flush()  # or a forked child would write the buffer a second time
        self._pending.clear()

    def close(self) -> None:
        stack, self._stack = self._stack, None
        if stack:
            with stack:
                self._finish()

    def _finish(self) -> None:
        self._flush()
        self._file.write(self._compressor.flush() if self._compressor else b"")
        self._file.flush()
        os.fsync(self._file.fileno())

    def _discard(self) -> None:
        stack, self._stack = self._stack, None
        if stack:
            with contextlib.suppress(OSError):
                stack.__exit__(OSError, OSError(), None)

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
        if self._stack and self._owner == os.getpid():
            kept = self._file.name.removesuffix(".tmp") + ".unfinished"
            self._finish()
            os.replace(self._file.name, kept)
            self._discard()
            warnings.warn(
                f"{self.path} was not written, because its writer was never closed. The records "
                f"are in {kept}.",
                stacklevel=1,
            )


def _encode_steps(steps: Iterable[Any]) -> bytes:
    if isinstance(steps, (str, bytes)):
        raise TypeError("a feature list must be a sequence of steps")
    return encode_feature_list(map(encode_feature, steps))


def _encode_each(values: Mapping[str, Any], encode: Callable[[Any], bytes]) -> dict[str, bytes]:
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
