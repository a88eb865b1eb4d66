"""A task is a few steps' work. This cuts the material that arrives into tasks."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from tf2torch.native import _core
from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import edges_of
from tf2torch.runtime.slots import Slot

# Large enough to hide the Python work for each task, small enough to stay in cache.
_TASK_BYTES = 2 << 20
# A paced task is divided among the native threads, and takes memory only as they get to it.
# So it can be longer, if its records are quick to get.
_LONG_TASK_BYTES = 8 << 20
_MOST_STEPS = 128

M = TypeVar("M", bound="Sendable")
U = TypeVar("U", bound="Material")


class Sendable(Protocol):
    def compact(self: M) -> M:
        """The same, holding nothing else: what is sent to a worker."""


class Material(Sendable, Protocol):
    """Units that are chosen and read, but not yet decoded."""

    @property
    def sizes(self) -> Ids | None:
        """The bytes of each unit, or None if they are all about alike."""

    def __len__(self) -> int: ...
    def __getitem__(self: U, index: slice | Ids) -> U: ...
    def join(self: U, parts: Sequence[U]) -> U: ...


@dataclass(frozen=True)
class Task(Generic[M]):
    """Step `steps[i]` is made of `material[bounds[i]:bounds[i + 1]]`."""

    material: M
    steps: Sequence[int]
    bounds: list[int]
    occasion: int  # decides random crops and Seeds: the epoch, or in a mixture the step
    squeeze: bool  # each step has one unit, which is yielded without a batch dimension
    keep_steps: bool = False  # a step that loses every row must still yield something
    threads: int = 1  # that it counts for, when tasks are started ahead to keep all busy


def steps_per_task(step_bytes: float, is_long: bool = False) -> int:
    size = _LONG_TASK_BYTES if is_long else _TASK_BYTES
    return int(min(max(size // step_bytes, 1), _MOST_STEPS))


def threads_for(steps: int, step_bytes: float) -> int:
    """`Task.threads` for a paced one."""
    return max(1, steps // math.ceil(_core.JOB_BYTES / step_bytes))


def split_heavy(task: Task[U]) -> Iterator[Task[U]]:
    """Tasks are cut by the mean unit. This divides one whose units are much larger than that."""
    sizes = task.material.sizes
    if sizes is None or len(task.steps) == 1 or sizes.sum() <= 2 * _TASK_BYTES:
        yield task
        return
    shares = edges_of(sizes)[task.bounds[:-1]] // _TASK_BYTES  # in which each step starts
    firsts = np.flatnonzero(np.diff(shares, prepend=-1)).tolist()
    for first, stop in itertools.pairwise([*firsts, len(task.steps)]):
        bounds = task.bounds[first : stop + 1]
        yield replace(
            task,
            material=task.material[bounds[0] : bounds[-1]],
            steps=task.steps[first:stop],
            bounds=[bound - bounds[0] for bound in bounds],
        )


class Cutter(Generic[U]):
    """Hands out any number of units at a time, from lots of other sizes."""

    def __init__(self, lots: Iterator[U]) -> None:
        self._lots = lots
        self._lot: U | None = None
        self._used = 0

    def take(self, count: int) -> U | None:
        """`count` units; fewer at the end, and None after it."""
        parts = self.take_parts(count)
        return parts[0].join(parts) if parts else None

    def take_parts(self, count: int) -> list[U]:
        """The same, with a part for each lot, which spares copying them."""
        parts = []
        while count:
            if self._lot is None:
                self._lot, self._used = next(self._lots, None), 0
                if self._lot is None:
                    break
            left = len(self._lot) - self._used
            taken = min(count, left)
            parts.append(self._lot[self._used : self._used + taken])
            self._used += taken
            count -= taken
            if taken == left:
                self._lot = None
        return parts


def cut_tasks(
    lots: Iterator[U], sizes: Iterator[int], first: int, most: int, slot: Slot
) -> Iterator[tuple[U, Sequence[int], list[int]]]:
    """(material, steps, bounds) of about `most` of the slot's steps at a time.

    `sizes` has the number of units in each step from `first` on.
    """
    cutter, step = Cutter(lots), first
    # With short turns, a worker owns one in `total` of any stretch of steps. With long ones, it can
    # own the whole stretch.
    stretch = most * slot.total if slot.turn <= most else most
    while counts := list(itertools.islice(sizes, stretch)):
        material = cutter.take(sum(counts))
        assert material is not None
        steps = list(range(step, step + len(counts)))
        step += len(counts)
        if slot.total > 1:
            own = slot.owns(np.array(steps) - first)
            material = material[np.flatnonzero(np.repeat(own, counts))]
            steps = list(itertools.compress(steps, own))
            counts = list(itertools.compress(counts, own))
        if counts:
            yield material, steps, [0, *itertools.accumulate(counts)]


def cut_turns(
    lots: Iterator[U], steps: range, most: int, slot: Slot
) -> Iterator[tuple[U, Sequence[int], list[int]]]:
    """As `cut_tasks`, for `steps` of one unit each that a stock DataLoader would batch.

    A worker's turn is one such batch. It is made whole, and counts as the last of its steps.
    """
    starts = steps[:: slot.turn]
    sizes = (min(slot.turn, steps.stop - start) for start in starts)
    for material, turns, bounds in cut_tasks(lots, sizes, 0, most, slot._replace(turn=1)):
        yield material, [min(starts[n] + slot.turn, steps.stop) - 1 for n in turns], bounds
