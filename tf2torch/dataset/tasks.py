"""A task is a few steps' work. This cuts the material that arrives into tasks."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from tf2torch.order.permutation import Ids
from tf2torch.runtime.workers import Slot

# Large enough to hide the Python work for each task, small enough to stay in cache.
_TASK_BYTES = 2 << 20
_MOST_STEPS = 128

M = TypeVar("M", bound="Sendable")
U = TypeVar("U", bound="Material")


class Sendable(Protocol):
    def compact(self: M) -> M:
        """The same, holding nothing else: what is sent to a worker."""


class Material(Sendable, Protocol):
    """Units that are chosen and read, but not yet decoded."""

    def __len__(self) -> int: ...
    def __getitem__(self: U, index: slice | Ids) -> U: ...
    def join(self: U, parts: Sequence[U]) -> U: ...


@dataclass(frozen=True)
class Task(Generic[M]):
    """Step `steps[i]` is made of `material[bounds[i]:bounds[i + 1]]`."""

    material: M
    steps: range
    bounds: list[int]
    epoch: int
    squeeze: bool  # each step has one unit, which is yielded without a batch dimension
    keep_steps: bool = False  # a step that loses every row must still yield something


def steps_per_task(step_bytes: float) -> int:
    return int(min(max(_TASK_BYTES // step_bytes, 1), _MOST_STEPS))


class Cutter(Generic[U]):
    """Hands out any number of units at a time, from lots of other sizes."""

    def __init__(self, lots: Iterator[U]) -> None:
        self._lots = lots
        self._lot: U | None = None
        self._used = 0

    def take(self, count: int) -> U | None:
        """`count` units; fewer at the end, and None after it."""
        parts = []
        while count:
            if self._lot is None:
                self._lot, self._used = next(self._lots, None), 0
                if self._lot is None:
                    break
            parts.append(self._lot[self._used : self._used + count])
            self._used += len(parts[-1])
            count -= len(parts[-1])
            if self._used == len(self._lot):
                self._lot = None
        return parts[0].join(parts) if parts else None


def cut_tasks(
    lots: Iterator[U], sizes: Iterator[int], first: int, most: int, slot: Slot
) -> Iterator[tuple[U, range, list[int]]]:
    """(material, steps, bounds) of up to `most` of the slot's steps at a time.

    `sizes` has the number of units in each step from `first` on.
    """
    cutter, (offset, stride) = Cutter(lots), slot
    while group := list(itertools.islice(sizes, most * stride)):
        material = cutter.take(sum(group))
        assert material is not None
        steps = range(first, first + len(group))[offset::stride]
        first += len(group)
        if stride > 1:
            owners = np.repeat(np.arange(len(group)) % stride, group)
            material, group = material[np.flatnonzero(owners == offset)], group[offset::stride]
        if steps:
            yield material, steps, [0, *itertools.accumulate(group)]
