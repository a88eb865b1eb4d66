"""Carries a user's function to worker processes."""

import io
import linecache
import marshal
import os
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle


class Label(NamedTuple):
    """Names for a function's results, each of which holds for a wider circle than the next."""

    version: str | None  # the user's, which holds for ever
    in_job: str | None  # the same on the ranks that made the same call
    scratch: str  # a temporary folder, shared only with copies of the function such as a worker's


class Portable:
    """A callable that pickles by value, so lambdas and notebook functions reach spawned workers.

    It is unpickled at its first call: that may run TensorFlow, which must be confined by then.
    """

    def __init__(self, name: str, function: Callable[..., Any], label: Label | None = None) -> None:
        if not callable(function):
            raise TypeError(f"{name} must be callable, not {type(function).__name__}")
        self._name, self.label = name, label
        self._function: Callable[..., Any] | bytes = function

    @classmethod
    def optional(cls, name: str, function: Callable[..., Any] | None) -> "Portable | None":
        return None if function is None else cls(name, function)

    @property
    def function(self) -> Callable[..., Any]:
        if isinstance(self._function, bytes):
            self._function = cloudpickle.loads(self._function)
        assert callable(self._function)
        return self._function

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.function(*arguments)
        except StopIteration as error:  # whatever iterates over the results would just end
            raise RuntimeError(f"{self._name} raised StopIteration") from error

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(self._function, bytes):
            return vars(self)
        _SourceKeeper(stream := io.BytesIO()).dump(self._function)
        return {**vars(self), "_function": stream.getvalue()}


class _SourceKeeper(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the way to a function's source, which tracebacks show and AutoGraph converts."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, types.CodeType):
            return super().reducer_override(value)
        # A notebook's cells are in no file.
        lines = None if os.path.exists(value.co_filename) else linecache.getlines(value.co_filename)
        return _load_code, (marshal.dumps(value), lines)


def _load_code(dumped: bytes, lines: list[str] | None) -> Any:
    code = marshal.loads(dumped)
    if lines:
        linecache.cache[code.co_filename] = sum(map(len, lines)), None, lines, code.co_filename
    return code
