"""Carries a user's function to worker processes."""

from collections.abc import Callable
from typing import Any

import cloudpickle


class Portable:
    """A callable that pickles by value, so lambdas and notebook functions reach spawned workers.

    It is unpickled at its first call: that may run TensorFlow, which must be confined by then.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"{name} must be callable, not {type(function).__name__}")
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
        return self.function(*arguments)

    def __getstate__(self) -> dict[str, bytes]:
        function = self._function
        return {
            "_function": function if isinstance(function, bytes) else cloudpickle.dumps(function)
        }
