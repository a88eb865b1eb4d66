"""Python itself: the call stack, the live objects, and corners of the standard library."""

import contextlib
import functools
import gc
import importlib
import inspect
import multiprocessing.context
import multiprocessing.forkserver
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from tf2torch.errors import Tf2TorchError

_found: dict[type, tuple[int, list[weakref.ref[Any]]]] = {}


def callers() -> Iterator[tuple[str, FrameType]]:
    """Each frame with its module, outwards from whatever called the function that asks.

    The one that asks is the caller of the `hosts` function that iterates over this.
    """
    frame = sys._getframe(2).f_back
    while frame:
        yield frame.f_globals.get("__name__", ""), frame
        frame = frame.f_back


def on_import(packages: tuple[str, ...], act: Callable[[], None]) -> None:
    """Calls `act` before each module of these packages is imported."""

    class Watcher:
        def find_spec(self, name: str, path: object, target: object = None) -> None:
            if name.startswith(packages):
                act()

    sys.meta_path.insert(0, Watcher())


def require(library: str, module: str, names: str, caller: str | None = None) -> None:
    """Refuses a version of the library whose `module` lacks any of the `names` that we look for.

    Only if a module whose name starts with `caller` is on the stack: by default, one of its own.
    """
    if library in sys.modules and (gone := _lacking(f"{library}.{module}", names)):
        prefix = f"{library}." if caller is None else caller
        if any(name.startswith(prefix) for name, _ in callers()):
            raise Tf2TorchError(
                f"This version of {library} has no {', '.join(gone)} in {module}, and without "
                "that tf2torch cannot be sure to give it the right records.",
                f"Upgrade tf2torch, or install an earlier version of {library}.",
            )


@functools.cache
def _lacking(module: str, names: str) -> list[str]:
    """A name may be a global, a class's member, an argument, or set by an `__init__`."""
    known: set[str] = set()
    with contextlib.suppress(ImportError):
        members = list(vars(importlib.import_module(module)).items())
        own = [v for _, v in members if isinstance(v, type) and v.__module__ == module]
        for name, value in members + [pair for kind in own for pair in vars(kind).items()]:
            known.add(name)
            if inspect.isfunction(value):
                code = value.__code__
                known.update(code.co_varnames, code.co_names if name == "__init__" else ())
    return [name for name in names.split() if name not in known]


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


def before_threads_are_joined(function: Callable[[], None]) -> None:
    """At exit, that comes before `atexit`. The function that was given last runs first."""
    with contextlib.suppress(RuntimeError):  # it is exiting already
        threading._register_atexit(function)  # type: ignore[attr-defined]


def forkserver_preloads() -> list[str]:
    return list(multiprocessing.forkserver._forkserver._preload_modules)  # type: ignore[attr-defined]
