"""Runs the array-record package in a process of its own, for a forked child that must not call it.

The package leaves threads waiting on its locks. A child has their places in the queue but not the
threads, so it crashes on taking such a lock, once its own threads have used their stacks again.

That process runs this file by its path, and so imports nothing of ours.
"""

import contextlib
import importlib
import itertools
import os
import pickle
import subprocess
import sys
import weakref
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


_servers: dict[int, "subprocess.Popen[bytes]"] = {}  # by the process that started each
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
        server = _servers.pop(os.getpid(), None) or _start()
        assert server.stdin and server.stdout
        dropped = [_dropped.pop() for _ in range(len(_dropped))]
        try:
            pickle.dump((dropped, self._handle, self._path, method, arguments), server.stdin)
            server.stdin.flush()
            result = pickle.load(server.stdout)
        except (EOFError, BrokenPipeError):
            path = os.fsdecode(self._path)
            raise OSError(f"The process that reads {path} ended with {server.wait()}") from None
        _servers[os.getpid()] = server
        if isinstance(result, Exception):
            raise result
        return result


def _start() -> "subprocess.Popen[bytes]":
    command = [sys.executable, __file__, *sys.path]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)


def _serve() -> None:
    """Ends when the process that asks does."""
    opened: dict[int, Opened] = {}
    while True:
        dropped, handle, path, method, arguments = pickle.load(sys.stdin.buffer)
        for each in dropped:
            opened.pop(each, None)
        try:
            if handle not in opened:
                opened[handle] = Opened(path)
            result = getattr(opened[handle], method)(*arguments)
        except Exception as error:
            result = error
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    sys.path[:] = sys.argv[1:]
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        _serve()
    os._exit(0)
