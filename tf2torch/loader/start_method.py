"""Chooses how workers start, without touching the global setting."""

import contextlib
import multiprocessing
import multiprocessing.forkserver
from collections.abc import Iterator
from multiprocessing.context import BaseContext

from tf2torch.hosts.python import forkserver_preloads
from tf2torch.hosts.tensorflow.fork import fork_may_hang

ContextLike = str | BaseContext | None


def as_context(context: ContextLike) -> BaseContext | None:
    if context is None or isinstance(context, BaseContext):
        return context
    if context not in multiprocessing.get_all_start_methods():
        methods = multiprocessing.get_all_start_methods()
        raise ValueError(f"multiprocessing_context must be one of {methods}, not {context!r}")
    return multiprocessing.get_context(context)


def default_method() -> str:
    given = multiprocessing.get_start_method(allow_none=True)
    return given or multiprocessing.get_all_start_methods()[0]


@contextlib.contextmanager
def global_method_kept() -> Iterator[None]:
    """Spawning a process fixes the global method, after which `set_start_method` would raise."""
    unset = multiprocessing.get_start_method(allow_none=True) is None
    try:
        yield
    finally:
        if unset:
            multiprocessing.set_start_method(None, force=True)


def choose_context(given: BaseContext | None, may_use_tensorflow: bool) -> BaseContext:
    if given is not None:
        return given
    method = default_method()
    # From Python 3.14 the default is a server that imports the script, and so runs any op there.
    if method in ("fork", "forkserver") and may_use_tensorflow and fork_may_hang():
        _start_preloaded_server()
        method = "forkserver"
    return multiprocessing.get_context(method)


def _start_preloaded_server() -> None:
    """Importing is safe before a fork, and saves each worker seconds in every epoch."""
    preloaded = forkserver_preloads()
    # Not __main__, whose top level may run an op.
    multiprocessing.forkserver.set_forkserver_preload(
        ["torch", "tensorflow", "tf2torch.loader.loader"]
    )
    try:
        multiprocessing.forkserver.ensure_running()
    finally:
        multiprocessing.forkserver.set_forkserver_preload(preloaded)
