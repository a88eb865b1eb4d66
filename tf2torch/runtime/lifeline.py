"""Ends a worker process when its parent has died, or no longer wants what it is reading."""

import contextlib
import fcntl
import multiprocessing
import os
import signal
import threading
from multiprocessing.process import BaseProcess

from tf2torch.hosts.torch_data import told_to_stop
from tf2torch.runtime.slots import in_worker
from tf2torch.runtime.threads import abandon_all_when

_GLANCE = 0.5

_followed_in = 0  # a process id


def follow_parent() -> None:
    """Does nothing outside a worker. In one, call it from the main thread.

    A stock DataLoader's worker looks for its parent only between batches, and then cannot exit
    while batches wait for room in its pipe.
    """
    global _followed_in
    parent = multiprocessing.parent_process()
    if parent is None or not in_worker() or _followed_in == os.getpid():
        return
    _followed_in = os.getpid()
    arguments = parent, os.getppid()
    threading.Thread(None, _exit_after, "tf2torch-lifeline", arguments, daemon=True).start()
    # Or leaving a loop would wait 5 seconds for each worker that waits on a store.
    if is_over := told_to_stop():
        abandon_all_when(is_over)


def _exit_after(parent: BaseProcess, first_parent: int) -> None:
    # The first test fails if another child holds the parent's pipe, the second under a forkserver.
    while parent.is_alive() and os.getppid() == first_parent:
        parent.join(_GLANCE)
    os._exit(1)


def die_with_parent() -> None:
    """Has Linux end this process, even inside native code that holds the GIL.

    The parent's end of a pipe closes with it, which sends SIGIO. PR_SET_PDEATHSIG will not do: it
    also fires when the thread that started this process ends.
    """
    if parent := multiprocessing.parent_process():
        signal.signal(signal.SIGIO, signal.SIG_DFL)
        with contextlib.suppress(OSError):
            fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
            flags = fcntl.fcntl(parent.sentinel, fcntl.F_GETFL)
            fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, flags | os.O_ASYNC)
