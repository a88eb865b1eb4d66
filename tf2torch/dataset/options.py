"""A dataset's arguments, once they are checked."""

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
