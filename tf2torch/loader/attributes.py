"""Walks what an object refers to, naming each thing as the user would write it."""

import collections
import contextlib
import dis
import functools
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.dataset.opening import Made
from tf2torch.engine.progress import Progress
from tf2torch.engine.source import Source
from tf2torch.hosts.torch_core import MODULE_TABLES
from tf2torch.runtime.callables import Portable

_MOST_OBJECTS = 200_000
_MOST_ITEMS = 1000  # of one container, whose items are nearly always alike
_OPAQUE = (str, bytes, int, float, type(None), type, types.ModuleType, np.ndarray, Made)


def is_live_tensorflow(value: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    if tf is None or not type(value).__module__.startswith(("tensorflow", "keras")):
        return False
    live = (tf.Tensor, tf.Variable, tf.RaggedTensor, tf.SparseTensor, tf.data.Dataset)
    return isinstance(value, (*live, tf.data.Iterator, tf.data.NumpyIterator, tf.compat.v1.Session))


def walk(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Breadth first, so that each object is named by its shortest path."""
    waiting = collections.deque(roots.items())
    seen: dict[int, Any] = {}
    while waiting and len(seen) < _MOST_OBJECTS:
        path, value = waiting.popleft()
        if id(value) in seen and not isinstance(value, str):
            continue
        seen[id(value)] = value
        yield path, value
        waiting.extend(children(path, value))


def children(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (*_OPAQUE, Tensor)) or is_live_tensorflow(value):
        return
    if isinstance(value, Portable):
        yield path, value.function
    elif isinstance(value, Progress):
        yield path, value.source
    elif isinstance(value, Source):
        yield from ((f"{path}.{name}", item) for name, item in value.given().items())
    elif isinstance(value, dict):
        yield from ((f"{path}[{key!r:.60}]", item) for key, item in _spread(list(value.items())))
    elif isinstance(value, (list, tuple, set, frozenset, collections.deque)):
        items = value if isinstance(value, (list, tuple)) else list(value)
        yield from ((f"{path}[{index}]", items[index]) for index in _spread(range(len(items))))
    elif isinstance(value, functools.partial):
        yield from (
            (f"{path}.{name}", getattr(value, name)) for name in ("func", "args", "keywords")
        )
    elif isinstance(value, types.MethodType):
        yield f"{path}.__self__", value.__self__
    elif isinstance(value, types.FunctionType):
        yield from ((f"{path}.<variable {name}>", item) for name, item in _variables(value))
    else:
        names = [n for kind in type(value).__mro__ for n in vars(kind).get("__slots__", ())]
        slots = {name: getattr(value, name, None) for name in names if name[:2] != "__"}
        for name, item in {**slots, **getattr(value, "__dict__", {})}.items():
            if isinstance(value, torch.nn.Module) and name in MODULE_TABLES:
                yield from ((f"{path}.{key}", member) for key, member in item.items())
            elif isinstance(item, (Progress, Source)):  # their names would mean nothing
                yield path, item
            else:
                yield f"{path}.{name}", item


def _spread(items: Any) -> Any:
    return items[:: max(1, len(items) // _MOST_ITEMS)]


def _variables(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            yield name, cell.cell_contents
    yield from (("default", default) for default in function.__defaults__ or ())
    # Only the script's own globals: a library's are the library's business.
    if function.__module__ == "__main__" or "<" in function.__qualname__:
        used = _global_names(function.__code__)
        yield from (
            (name, function.__globals__[name]) for name in used if name in function.__globals__
        )


def _global_names(code: types.CodeType) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
