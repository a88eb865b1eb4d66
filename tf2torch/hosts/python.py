"""Looks at the running program: its call stack and its live objects."""

import gc
import inspect
import multiprocessing.context
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

_found: dict[type, tuple[int, list[weakref.ref[Any]]]] = {}


def callers() -> Iterator[tuple[str, FrameType]]:
    """Each frame with its module, outwards from whatever called the function that asks.

    The one that asks is the caller of the `hosts` function that iterates over this.
    """
    frame = sys._getframe(2).f_back  # noqa: SLF001
    while frame:
        yield frame.f_globals.get("__name__", ""), frame
        frame = frame.f_back


def place_in_program() -> str:
    """The lines that led here, which are the same in every process that runs one script.

    Iterators are left out, as one process alone may have wrapped a loop in a progress bar.
    """
    return " ".join(
        f"{frame.f_code.co_name}:{frame.f_lineno}"
        for _, frame in callers()
        if not (frame.f_code.co_flags & inspect.CO_GENERATOR or frame.f_code.co_name == "__next__")
    )


def instances_of(kind: type) -> list[Any]:
    """Of it and its subclasses.

    Finding them takes a scan of the heap. Each refers to its class, so that is repeated only when
    the count of such references has changed, or one of them has gone.
    """
    kinds = [kind]
    for known in kinds:
        kinds += known.__subclasses__()
    mark, (last_mark, references) = sum(map(sys.getrefcount, kinds)), _found.get(kind, (0, []))
    alive = {id(one): one for reference in references if (one := reference()) is not None}
    if mark != last_mark or len(alive) < len(references):
        # Those known already are kept, as a scan misses whatever gc.freeze() has put away.
        alive |= {id(one): one for one in gc.get_referrers(*kinds) if issubclass(type(one), kind)}
        _found[kind] = mark, list(map(weakref.ref, alive.values()))
    return list(alive.values())


def starting_a_process() -> bool:
    """Whether the object now being pickled is on its way to a new process."""
    return multiprocessing.context.get_spawning_popen() is not None
