"""Runs the array-record package in a process of its own, for a forked child that must not call it.

The package leaves threads waiting on its locks. A child has their places in the queue but not the
threads, so it crashes on taking such a lock, once its own threads have used their stacks again.

That process runs this file by its path, and so imports nothing of ours.
"""

import contextlib
import importlib
import itertools
import os
import subprocess
import sys
import weakref
from multiprocessing.connection import Connection, Pipe
from typing import Any

MODULE = "array_record.python.array_record_module"
_NO_READ_AHEAD = "readahead_buffer_size:0,max_parallelism:0"
_FILE_BUFFER = 32 << 10


class Opened:
    """The package's reader of one file, in this process."""

    def __init__(self, path: bytes) -> None:
        kind = importlib.import_module(MODULE).ArrayRecordReader
        self._reader = kind(path, _NO_READ_AHEAD, file_reader_buffer_size=_FILE_BUFFER)

    def count(self) -> int:
        if not self._reader.ok():
            self._reader.close()  # which raises the reason
        return int(self._reader.num_records())

    def read(self, *which: Any) -> list[bytes]:
        """A list of numbers, on the package's threads; or a start and a stop."""
        return list(self._reader.read(*which))

    def read_each(self, numbers: list[int]) -> list[bytes]:
        """Needs no threads, and keeps the group that was inflated last."""
        payloads = []
        for number in numbers:
            self._reader.seek(number)
            payloads.append(self._reader.read())
        return payloads


_Server = tuple["subprocess.Popen[bytes]", Connection]
_servers: dict[int, _Server] = {}  # by the process that started each
_handles = itertools.count()
_dropped: list[int] = []


class OpenedApart(Opened):
    """The same, in the other process. Calls must come one at a time."""

    def __init__(self, path: bytes) -> None:
        self._path, self._handle = path, next(_handles)
        weakref.finalize(self, _dropped.append, self._handle)

    def count(self) -> int:
        return int(self._call("count"))

    def read(self, *which: Any) -> list[bytes]:
        return list(self._call("read", *which))

    def read_each(self, numbers: list[int]) -> list[bytes]:
        return list(self._call("read_each", numbers))

    def _call(self, method: str, *arguments: Any) -> Any:
        # It is put back only after a whole exchange, so an interrupted one is never continued.
        process, line = _servers.pop(os.getpid()) if os.getpid() in _servers else _start()
        dropped = [_dropped.pop() for _ in range(len(_dropped))]
        try:
            line.send((dropped, self._handle, self._path, method, arguments))
            result = line.recv()
        except (EOFError, ConnectionError):
            path = os.fsdecode(self._path)
            raise OSError(f"The process that reads {path} ended with {process.wait()}") from None
        _servers[os.getpid()] = process, line
        if isinstance(result, Exception):
            raise result
        return result


def _start() -> _Server:
    """It talks over a socket of its own, as anything that Python starts with may print."""
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, __file__, str(theirs.fileno()), *sys.path]
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
        )
    return process, ours


def _serve(line: Connection) -> None:
    """Ends when the process that asks does."""
    opened: dict[int, Opened] = {}
    while True:
        dropped, handle, path, method, arguments = line.recv()
        for each in dropped:
            opened.pop(each, None)
        try:
            if handle not in opened:
                opened[handle] = Opened(path)
            result = getattr(opened[handle], method)(*arguments)
        except Exception as error:
            result = error
        line.send(result)


if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    with contextlib.suppress(EOFError, OSError):
        _serve(Connection(int(sys.argv[1])))
    os._exit(0)
