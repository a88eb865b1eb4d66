"""Names a user's function, so that what is measured through it can be kept and shared."""

import collections
import contextlib
import functools
import hashlib
import itertools
import os
import secrets
import shutil
import tempfile
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from tf2torch.hosts.python import place_in_program
from tf2torch.ranks.resolve import Ranks
from tf2torch.runtime.callables import Label, Portable
from tf2torch.runtime.slots import in_worker

_DEEPEST, _MOST_ITEMS = 4, 100

_calls: collections.Counter[str] = collections.Counter()  # by place in the program


def labelled(function: Callable[..., Any], version: str | int | None, ranks: Ranks) -> Portable:
    """Without a version, ranks take their functions for one if the same line made them as often.

    They must also refer to the same numbers and strings, as far as a glance shows. A dataset that
    is not divided among ranks may be meant to differ on each, so nothing is shared for it.
    """
    if isinstance(version, bool) or not isinstance(version, (str, int, type(None))):
        raise TypeError(f"version must be a string or an integer, such as 1, not {version!r:.80}")
    _calls[place := place_in_program()] += 1
    in_job = None
    if version is None and ranks.given[1] != 1 and not in_worker():
        described = place, _calls[place], _plain_values(function, (), _DEEPEST)
        in_job = hashlib.sha256(ascii(described).encode()).hexdigest()
    scratch = os.path.join(tempfile.gettempdir(), f"tf2torch-{secrets.token_hex(8)}")
    label = Label(None if version is None else str(version), in_job, scratch)
    weakref.finalize(portable := Portable("fn", function, label), _remove, scratch, os.getpid())
    return portable


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _plain_values(value: Any, names: tuple[str, ...], depth: int) -> Any:
    """The numbers and strings that a function can reach, by the `names` that its code uses."""
    if isinstance(value, (str, bytes, int, float)):
        return value
    inner: list[Any] = []
    if isinstance(value, types.FunctionType):
        names = value.__code__.co_names
        inner = [value.__defaults__, *(value.__kwdefaults__ or {}).values()]
        inner += [value.__globals__.get(name) for name in names]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is still empty
                inner.append(cell.cell_contents)
    elif isinstance(value, functools.partial):
        inner = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, types.MethodType):
        inner, names = [value.__self__], getattr(getattr(value, "__code__", None), "co_names", ())
    elif isinstance(value, (set, frozenset)):
        inner = [len(value), *sorted(map(repr, value if len(value) <= _MOST_ITEMS else ()))]
    elif isinstance(value, (tuple, list, dict)):
        items = value.items() if isinstance(value, dict) else value
        inner = [len(value), *itertools.islice(items, _MOST_ITEMS)]
    elif isinstance(value, (np.ndarray, np.generic, Tensor)):
        with contextlib.suppress(RuntimeError, TypeError):  # sparse, or without data
            inner = value.reshape(-1)[:_MOST_ITEMS].tolist()
    elif not isinstance(value, (types.ModuleType, type)):
        inner = [getattr(value, "__dict__", {}).get(name) for name in names]
    return [_plain_values(each, names, depth - 1) for each in inner if depth and each is not None]
