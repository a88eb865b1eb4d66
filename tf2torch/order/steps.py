"""How units are divided among ranks, and a rank's units among its steps."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tf2torch.order.permutation import Ids

Counts = TypeVar("Counts", int, Ids)


def divide_up(total: Counts, size: int) -> Counts:
    return (total + size - 1) // size


def share_edges(total: int, world: int) -> Ids:
    """Where each rank's contiguous share starts. The first ranks take one extra."""
    ranks = np.arange(world + 1)
    return ranks * (total // world) + np.minimum(ranks, total % world)


@dataclass(frozen=True)
class Steps:
    """One rank's `count` steps over its `units`."""

    units: int
    count: int
    batch: int

    @classmethod
    def of(
        cls, total: int, rank: int, world: int, batch: int, even: bool, drop_last: bool
    ) -> "Steps":
        smallest_share, largest_share = total // world, divide_up(total, world)
        own_share = largest_share if rank < total % world else smallest_share
        if drop_last:
            count = (smallest_share if even else own_share) // batch
        else:
            count = divide_up(largest_share if even else own_share, batch)
        return cls(own_share, count, batch)

    @property
    def repeats(self) -> bool:
        """Whether the rank is one unit short of filling its steps."""
        return self.units < self.count

    def start(self, step: int) -> int:
        """How many units the steps before `step` yield, a repeated one included."""
        if self.repeats:
            return step
        if step == self.count - 1 and step * self.batch == self.units:
            return self.units - self.batch // 2  # the last two steps share one batch
        return min(step * self.batch, self.units)


def evens_batches(records: int, batch: int, drop_last: bool) -> bool:
    """Whether a DataLoader would make one batch fewer without the last of these records."""
    return (records if drop_last else records - 1) % batch == 0
