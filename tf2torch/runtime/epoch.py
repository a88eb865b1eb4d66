"""An epoch number that reaches a DataLoader's persistent workers."""

import array
import contextlib
import enum
import multiprocessing.heap
import os
import weakref
from typing import Any

from tf2torch.runtime.ranks import starting_a_process
from tf2torch.runtime.workers import in_worker

_EPOCH, _LAST_FINISHED, _WARNED, _RESUMED = range(4)
_live: "weakref.WeakSet[SharedEpoch]" = weakref.WeakSet()


class Topic(enum.Flag):
    """What a dataset or loader warns of only once."""

    SAME_EPOCH = enum.auto()
    RANK = enum.auto()
    BATCH_COUNT = enum.auto()
    EARLIER_EPOCH = enum.auto()
    INNER_PASS = enum.auto()


class SharedEpoch:
    """Moves into shared memory when a process starts, so a dataset at rest holds no resource.

    Only workers read the shared number. Ranks forked from one parent each keep their own, or
    one rank's `set_epoch` would move the others.
    """

    def __init__(self, epoch: int = 0) -> None:
        self._epoch = epoch
        self._cells: Any = [epoch, -1, 0, 0]
        self.resumed = 0  # the last loaded state that a worker had used when this process forked
        self._memory: Any = None
        self._sharer: int | None = None
        self._reader: int | None = None
        _live.add(self)

    def get(self) -> int:
        return self._epoch

    def latest(self) -> int:
        """For readers that have no passes: a worker follows its parent at once."""
        return int(self._cells[_EPOCH]) if in_worker() and self._sharer else self._epoch

    def set(self, epoch: int) -> None:
        self._epoch = epoch
        self._reader = None
        if self._sharer == os.getpid():
            self._cells[_EPOCH] = epoch

    def begin_pass(self) -> int:
        # A worker's first pass uses the number it was started with: the shared one may move on
        # while some workers are still starting.
        if in_worker() and self._reader == os.getpid() and self._sharer is not None:
            self._epoch = self._cells[_EPOCH]
        self._reader = os.getpid()
        return self._epoch

    def finish_pass(self, epoch: int) -> bool:
        """Whether the same epoch has now been finished twice in a row."""
        self._leave_other_ranks()
        repeated = self._cells[_LAST_FINISHED] == epoch
        self._cells[_LAST_FINISHED] = epoch
        return bool(repeated)

    def is_news(self, topic: Topic) -> bool:
        """True once for each topic, even if every epoch has new workers."""
        self._leave_other_ranks()
        warned = self._cells[_WARNED]
        self._cells[_WARNED] = warned | topic.value
        return not warned & topic.value

    def _leave_other_ranks(self) -> None:
        if not in_worker() and self._sharer not in (None, os.getpid()):
            self._cells, self._sharer = list(self._cells), None

    def note_resumed(self, token: int) -> None:
        """Tells the parent that a loaded state is used up, so that later workers ignore it."""
        if in_worker():
            self._cells[_RESUMED] = token

    def share(self) -> None:
        self.resumed = self._cells[_RESUMED]
        if self._sharer != os.getpid():
            # Not a RawArray, which cannot be pickled by a pickler that began before it was made.
            cells = array.array("q", [self._epoch, *self._cells[1:]])
            self._memory = multiprocessing.heap.BufferWrapper(len(cells.tobytes()))
            self._cells = self._memory.create_memoryview().cast("q")
            self._cells[:] = cells
            self._sharer = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        if not starting_a_process():
            return SharedEpoch, (self._epoch,)
        with contextlib.suppress(OSError):
            self.share()
        return SharedEpoch, (self._epoch,), {**vars(self), "_cells": list(self._cells)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._sharer is not None:
            self._cells = self._memory.create_memoryview().cast("q")


def _share_all() -> None:
    """Nothing tells a dataset that a fork is for its workers, and afterwards it is too late.

    No epoch changes here, and each is moved to shared memory only at its first fork.
    """
    with contextlib.suppress(OSError):
        for epoch in list(_live):
            epoch.share()


os.register_at_fork(before=_share_all)
