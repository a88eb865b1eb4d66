"""What a dataset draws its items from, and the kind that follows a plan."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tf2torch.dataset.tasks import Rows, Task, batches_per_task, cut_tasks
from tf2torch.dataset.workbench import Workbench
from tf2torch.errors import CorruptRecordError
from tf2torch.order.permutation import Ids, Permutation, derive_key
from tf2torch.order.plan import Plan, Shuffle
from tf2torch.order.schedule import Batching, Schedule
from tf2torch.order.state import Position
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.schema import Schema

LANES = 8
_MOST_PROBES = 1000

Tasks = Generator[Task, None, None]


@dataclass(frozen=True)
class Run:
    """One rank's pass over one epoch."""

    first: int
    count: int | None  # the epoch's steps, where they can be known
    position: Callable[[int], Position]  # once that many steps are taken
    # From a workbench, a worker's (number, count), and the most batches to put in a task.
    tasks: Callable[[Workbench, tuple[int, int], int], Tasks]


class Feed(ABC):
    schema: Schema
    shuffled: bool
    resumable = True
    is_native = False  # whether `start` leaves all of its work to native threads

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What a saved state must agree with."""

    @abstractmethod
    def shuffles(self) -> list[tuple[Shuffle, bool]]:
        """Each source's shuffle, and whether its mode was the user's choice."""

    @abstractmethod
    def length(self, batching: Batching, rank: int, world: int) -> int: ...

    @abstractmethod
    def begin(self, position: Position, batching: Batching, rank: int, world: int) -> Run: ...

    @abstractmethod
    def start(self, task: Task, bench: Workbench, single: bool) -> Iterator[Any]:
        """Starts the task, and yields an item for each of its steps; None for a lost one."""

    def substitute(self, epoch: int, bench: Workbench, single: bool) -> Any:
        """An item to stand in for one whose records were all damaged."""
        raise NotImplementedError

    def epoch_start(self, epoch: int, earlier: Position) -> Position:
        return replace(earlier, epoch=epoch, history=())


class PlannedFeed(Feed):
    """A known number of units, records or windows, that can be asked for by id."""

    seed: int
    choice: bool | str  # the `shuffle` argument

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def unit_bytes(self) -> float: ...

    @abstractmethod
    def groups(self, shuffle: Shuffle) -> Ids:
        """The number of ids in each stretch that is best read whole."""

    @abstractmethod
    def make_shuffle(self, choice: bool | str) -> Shuffle: ...

    @abstractmethod
    def chunk(self, shuffle: Shuffle) -> int:
        """How many ids to ask `rows` for at a time, where no shuffle window decides it."""

    @abstractmethod
    def rows(self, pools: Iterator[Ids], bench: Workbench) -> Generator[Rows, None, None]: ...

    @lazy
    def _shuffle(self) -> Shuffle:
        return self.make_shuffle(self.choice)

    def shuffles(self) -> list[tuple[Shuffle, bool]]:
        return [(self._shuffle, isinstance(self.choice, str))]

    def length(self, batching: Batching, rank: int, world: int) -> int:
        return batching.steps(self.size, rank, world).count

    def begin(self, position: Position, batching: Batching, rank: int, world: int) -> Run:
        (shuffle,) = position.shuffles or (self._shuffle,)
        plan = Plan.of_epoch(self.groups(shuffle), shuffle, self.seed, position.epoch)
        schedule = Schedule(plan, position.history, batching, rank, world)
        keep_steps = world > 1 and batching.even

        def tasks(bench: Workbench, slot: tuple[int, int], most: int) -> Tasks:
            batches = min(most, batches_per_task(batching.size * self.unit_bytes))
            with contextlib.closing(self.rows(schedule.pools(self.chunk(shuffle)), bench)) as rows:
                for parts in cut_tasks(rows, schedule.sizes(), schedule.first, batches, slot):
                    yield Task(*parts, position.epoch, keep_steps)

        return Run(
            schedule.first,
            schedule.steps.count,
            lambda steps: Position(position.epoch, schedule.history(steps), (shuffle,)),
            tasks,
        )

    def rows_at(self, ids: Ids, bench: Workbench) -> Any:
        with contextlib.closing(self.rows(iter([ids]), bench)) as rows:
            return next(rows)

    def substitute(self, epoch: int, bench: Workbench, single: bool) -> Any:
        def item(rows: Rows) -> Any:
            return next(self.start(Task(rows, [0], [0, 1], epoch), bench, single))

        def find() -> Rows:
            # Chosen by the epoch alone, so that it does not depend on which worker needs it.
            order = Permutation(self.size, derive_key("substitute", self.seed, epoch))
            for candidate in order.take(np.arange(min(self.size, _MOST_PROBES))):
                rows: Rows = self.rows_at(np.array([candidate]), bench).compact()
                if item(rows) is not None:
                    return rows
            raise CorruptRecordError("Every record tried is damaged. Run 'tf2torch verify'.")

        return item(bench.keep((self, "substitute", epoch), find))


def default_buffer(record_size: float) -> int:
    """80 MiB, or more, up to 2 GiB, if that would hold too few records to mix them."""
    return min(max(80 << 20, math.ceil(128 * record_size)), 2 << 30)
