"""A dataset's arguments, once they are checked."""

import math
from dataclasses import dataclass
from typing import Literal

from tf2torch.order.schedule import Batching
from tf2torch.ranks.resolve import Ranks
from tf2torch.runtime.callables import Portable
from tf2torch.tf.transform import TracedTransform

ShuffleChoice = bool | Literal["global", "block"]


@dataclass(frozen=True)
class Options:
    batch_size: int | None
    shuffle: ShuffleChoice
    seed: int
    even: bool
    drop_last: bool
    ranks: Ranks
    threads: int | None
    transform: Portable | None
    tf_transform: TracedTransform | None

    @property
    def batching(self) -> Batching:
        return Batching(self.batch_size or 1, self.even, self.drop_last)


def default_buffer(record_size: float) -> int:
    """80 MiB, or more, up to 2 GiB, if that would hold too few records to mix them."""
    return min(max(80 << 20, math.ceil(128 * record_size)), 2 << 30)
