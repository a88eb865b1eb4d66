"""`Loader`'s worker processes.

They are not a DataLoader's, because those cannot be stopped at once, lose an exception's
attributes, and need shared memory that containers often lack.
"""

import contextlib
import functools
import itertools
import os
import pickle
import queue
import random
import signal
import socket
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any

import numpy as np
import torch

from tf2torch.engine import transit
from tf2torch.errors import WorkerSafetyError
from tf2torch.hosts.torch_data import pose_as_worker
from tf2torch.loader.check import explain_worker_failure
from tf2torch.order.permutation import derive_salt
from tf2torch.runtime.ahead import in_rotation, keep_ahead
from tf2torch.runtime.lifeline import die_with_parent, follow_parent
from tf2torch.tf.confine import confine_if_worker

_REQUESTS_AHEAD = 2

_parent_ends: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


class WorkerProcesses:
    """The `Workers` that a source is offered. They live for one pass."""

    def __init__(self, context: BaseContext, count: int, dataset: Any, salt: int) -> None:
        self._connections: list[socket.socket] = []
        self._processes: list[Any] = []
        self.stop = weakref.finalize(self, _stop, self._connections, self._processes, os.getpid())
        try:
            for number in range(count):
                ours, theirs = socket.socketpair()
                ours.setblocking(True)  # whatever the default time-out
                _parent_ends.add(ours)
                self._connections.append(ours)
                arguments = theirs, dataset, number, count, derive_salt(salt, number) >> 1
                with theirs:
                    process = context.Process(target=_serve, args=arguments, daemon=True)  # type: ignore[attr-defined]
                    process.start()
                self._processes.append(process)
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self._processes)

    def _ask(self, number: int, request: Any) -> Callable[[], Iterator[Any] | None]:
        parts = transit.encode(request)
        with contextlib.suppress(ConnectionError):  # `_answer` reports a dead worker
            transit.send(self._connections[number], parts)
        return functools.partial(self._answer, number)

    def _answer(self, number: int) -> Iterator[Any] | None:
        """The items, and then any error that ended them. None if there is neither."""
        try:
            parts = transit.receive(self._connections[number])
        except EOFError:
            raise self._death(number) from None
        items, failure, warned = transit.decode(parts)
        for message, category in warned:
            warnings.warn(message, category, stacklevel=1)
        if failure:
            return itertools.chain(items, _raise_again(number, *failure))
        return iter(items) if items else None

    def map(self, requests: Iterable[Any]) -> Iterator[Any]:
        numbers = itertools.cycle(range(len(self._processes)))
        ahead = _REQUESTS_AHEAD * len(self._processes) - 1
        for answer in keep_ahead(map(self._ask, numbers, requests), ahead):
            yield from answer() or ()

    def drain(self, request: Any) -> Iterator[Any]:
        askers = [functools.partial(self._ask, n, request) for n in range(len(self._processes))]
        return itertools.chain.from_iterable(in_rotation(askers * _REQUESTS_AHEAD))

    def _death(self, number: int) -> WorkerSafetyError:
        process = self._processes[number]
        process.join(5)
        code = process.exitcode
        if code == -signal.SIGKILL:
            cause = (
                "was killed, most often for lack of memory. Use fewer workers or smaller batches"
            )
        elif code is not None and code < 0:
            cause = f"was killed by {signal.Signals(-code).name}"
        else:
            cause = (
                f"exited with code {code}; its error is printed above. Workers that are not forked "
                "import your script, so its top level must be under if __name__ == '__main__':"
            )
        return WorkerSafetyError(f"Worker {number} (pid {process.pid}) {cause}")

    def close(self) -> None:
        self.stop()
        for connection in self._connections:
            connection.close()


def _stop(connections: list[socket.socket], processes: list[Any], owner: int) -> None:
    if os.getpid() != owner:
        return
    for connection in connections:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
    for process in processes:
        process.join(0.5)
        process.kill()
        process.join()


def _serve(connection: socket.socket, dataset: Any, number: int, count: int, seed: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for inherited in list(_parent_ends):  # or the parent's death would go unnoticed
        inherited.close()
    connection.setblocking(True)
    torch.set_num_threads(1)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
    pose_as_worker(id=number, num_workers=count, seed=seed, dataset=dataset)
    die_with_parent()
    follow_parent()
    requests: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, requests), daemon=True).start()
    warned: list[tuple[str, type[Warning]]] = []
    warnings.showwarning = lambda message, category, *_, **__: warned.append(
        (str(message), category)
    )
    respond = None
    while True:
        request = requests.get()
        items: list[Any] = []
        failure = None
        try:
            confine_if_worker(False)
            respond = respond or dataset.__tf2torch__.source.server()
            items.extend(respond(transit.decode(request)))
        except Exception as error:
            failure = _describe(error)
        try:
            parts = transit.encode((items, failure, _portable(warned)))
        except Exception as error:  # an item cannot be pickled
            parts = transit.encode(([], _describe(error), _portable(warned)))
        warned.clear()
        with contextlib.suppress(ConnectionError):
            transit.send(connection, parts)


def _listen(connection: socket.socket, requests: "queue.SimpleQueue[list[Any]]") -> None:
    """Always reading, so that the parent's send never waits on this worker's."""
    with contextlib.suppress(EOFError):
        while True:
            requests.put(transit.receive(connection))
    with contextlib.suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(0)


def _portable(warned: list[tuple[str, type[Warning]]]) -> list[tuple[str, type[Warning]]]:
    return [(text, kind if kind.__module__ == "builtins" else UserWarning) for text, kind in warned]


def _describe(error: Exception) -> tuple[bytes | None, str]:
    try:
        pickled = pickle.dumps(error)
    except Exception:
        pickled = None
    return pickled, "".join(traceback.format_exception(error))


class WorkerTraceback(Exception):
    """Shows where in the worker an error was raised."""


def _raise_again(number: int, pickled: bytes | None, trace: str) -> Iterator[Any]:
    error: BaseException = RuntimeError(trace.strip().splitlines()[-1])
    with contextlib.suppress(Exception):
        error = pickle.loads(pickled or b"")
    error.__cause__ = WorkerTraceback(f"in worker {number}:\n{trace}")
    explain_worker_failure(error)
    raise error
    yield
