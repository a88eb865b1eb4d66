"""One rank's part in one epoch, from wherever a saved position left off."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Plan, Stretch
from tf2torch.order.state import History
from tf2torch.order.steps import Steps


@dataclass(frozen=True)
class Batching:
    size: int
    even: bool
    drop_last: bool

    def steps(self, total: int, rank: int, world: int) -> Steps:
        return Steps.of(total, rank, world, self.size, self.even, self.drop_last)


class Schedule:
    """The steps from `first` up to `steps.count`, and the ids that fill them.

    `divide` may turn some ids of a plan into several, to suit a number of ranks.
    """

    def __init__(
        self,
        plan: Plan,
        history: History,
        batching: Batching,
        rank: int,
        world: int,
        divide: Callable[[Plan, int], Plan] = lambda plan, world: plan,
    ) -> None:
        self.first = 0
        if history and history[-1][:2] == (world, batching.size):
            history, self.first = history[:-1], history[-1][2]
        for old_world, old_batch, taken in history:
            old = Batching(old_batch, batching.even, batching.drop_last)
            plan = divide(plan, old_world)
            plan = plan.after(_consumed(plan.size, old, old_world, taken))
        plan = divide(plan, world)
        self.steps = batching.steps(plan.size, rank, world)
        self.first = min(self.first, self.steps.count)
        self._earlier = history
        self._plan, self._rank, self._world = plan, rank, world

    def history(self, steps_taken: int) -> History:
        if not steps_taken:
            return self._earlier
        return (*self._earlier, (self._world, self.steps.batch, steps_taken))

    def sizes(self) -> Iterator[int]:
        """The number of ids in each remaining step."""
        steps = self.steps
        last = range(max(self.first, steps.count - 2), steps.count)
        full = itertools.repeat(steps.batch, last.start - self.first)
        return itertools.chain(full, (steps.start(step + 1) - steps.start(step) for step in last))

    def lots(self, lot_size: int) -> Iterator[Ids]:
        """The ids of the remaining steps, a lot at a time."""
        steps = self.steps
        if self.first == steps.count:
            return
        if not steps.units:  # more ranks than units, so this one repeats another's
            yield self._plan.sequence.take(np.array([self._rank % self._plan.size]))
            return
        start, stop = steps.start(self.first), steps.start(steps.count)
        at = min(start, steps.units - 1)  # if only the repeat is left, the last unit is read again
        for lot in Stretch(self._plan, self._rank, self._world).lots(at, lot_size):
            if steps.repeats and at + len(lot) == steps.units:
                lot = np.append(lot, lot[-1])
            yield lot[max(0, start - at) : stop - at]
            at += len(lot)
            if at >= stop:
                return


def _consumed(total: int, batching: Batching, world: int, taken: int) -> Ids:
    """How many ids each rank has used in `taken` steps. Shares come in only two sizes."""

    def by(rank: int) -> int:
        steps = batching.steps(total, rank, world)
        return min(steps.start(min(taken, steps.count)), steps.units)

    return np.where(np.arange(world) < total % world, by(0), by(world - 1))
