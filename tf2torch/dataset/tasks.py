"""The unit of work, a few batches, and how a stream of rows is cut into such units."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from tf2torch.order.permutation import Ids

# Large enough to hide the Python work for each task, small enough to stay in cache.
_TASK_BYTES = 2 << 20
_MOST_BATCHES = 128


class Rows(Protocol):
    """Records or windows that are chosen but not yet decoded."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: slice | Ids) -> Any: ...
    def join(self, parts: Sequence[Any]) -> Any: ...
    def compact(self) -> Any:
        """The same rows, holding nothing else: what is sent to a worker."""


@dataclass(frozen=True)
class Task:
    """Batch i is step `steps[i]`, made of `rows[bounds[i]:bounds[i + 1]]`."""

    rows: Any
    steps: Sequence[int]
    bounds: list[int]
    epoch: int
    keep_steps: bool = False  # a batch that loses every row must still yield something

    def compact(self) -> "Task":
        return replace(self, rows=self.rows.compact())


def batches_per_task(batch_bytes: float) -> int:
    return int(min(max(_TASK_BYTES // batch_bytes, 1), _MOST_BATCHES))


class Cutter:
    """Hands out any number of rows at a time, from rows that arrive in other amounts."""

    def __init__(self, source: Iterator[Rows]) -> None:
        self._source = source
        self._current: Rows | None = None
        self._used = 0

    def take(self, count: int) -> Any:
        """`count` rows; fewer at the source's end, and None after it."""
        parts = []
        while count:
            if self._current is None:
                self._current, self._used = next(self._source, None), 0
                if self._current is None:
                    break
            parts.append(self._current[self._used : self._used + count])
            self._used += len(parts[-1])
            count -= len(parts[-1])
            if self._used == len(self._current):
                self._current = None
        return parts[0].join(parts) if parts else None


def cut_tasks(
    source: Iterator[Rows], sizes: Iterator[int], first: int, batches: int, slot: tuple[int, int]
) -> Iterator[tuple[Any, range, list[int]]]:
    """(rows, steps, bounds) of up to `batches` steps at a time, numbered from `first`.

    Of `slot` = (w, n), every nth step is kept, starting with the wth.
    """
    cutter, (offset, stride) = Cutter(source), slot
    while group := list(itertools.islice(sizes, batches * stride)):
        rows = cutter.take(sum(group))
        steps = range(first, first + len(group))[offset::stride]
        first += len(group)
        if stride > 1:
            owners = np.repeat(np.arange(len(group)) % stride, group)
            rows, group = rows[np.flatnonzero(owners == offset)], group[offset::stride]
        if steps:
            yield rows, steps, [0, *itertools.accumulate(group)]
