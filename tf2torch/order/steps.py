"""How records are divided among ranks, and a rank's records among its steps."""

from dataclasses import dataclass

import numpy as np

from tf2torch.order.permutation import Ids


def share_edges(total: int, world: int) -> Ids:
    """Where each rank's contiguous share starts. The first ranks take one extra."""
    ranks = np.arange(world + 1)
    return ranks * (total // world) + np.minimum(ranks, total % world)


@dataclass(frozen=True)
class Steps:
    """One rank's `count` steps over its `records`."""

    records: int
    count: int
    batch: int

    @classmethod
    def of(
        cls, total: int, rank: int, world: int, batch: int, even: bool, drop_last: bool
    ) -> "Steps":
        records = total // world + (rank < total % world)
        if drop_last:
            count = (total // world if even else records) // batch
        else:
            count = -(-(-(-total // world) if even else records) // batch)
        return cls(records, count, batch)

    @property
    def repeats(self) -> bool:
        """Whether the rank is one record short of filling its steps."""
        return self.records < self.count

    def start(self, step: int) -> int:
        """How many items the steps before `step` yield, a repeated one included."""
        if self.repeats:
            return step
        if step == self.count - 1 and step * self.batch == self.records:
            return self.records - self.batch // 2  # the last two steps share one batch
        return min(step * self.batch, self.records)
