"""`TFDataset`: any tf.data pipeline as a torch dataset."""

import sys
from collections.abc import Callable
from typing import Any

from tf2torch.dataset.base import BaseDataset
from tf2torch.engine.sources.tf_source import TFSource
from tf2torch.ranks.resolve import Ranks
from tf2torch.runtime.arguments import flag, integer, optional_integer
from tf2torch.runtime.callables import Portable


class TFDataset(BaseDataset):
    """Runs `make_pipeline(shard)`, a `tf.data.Dataset`, on the CPU in each rank and worker.

    The pipeline decides the order and the number of steps. With `steps`, an endless one goes on
    from epoch to epoch. To resume, it is run again, and what was consumed is dropped.

    >>> TFDataset(lambda shard: tf.data.TFRecordDataset(files).shard(shard.count, shard.index))

    Args:
        make_pipeline: A function of a `Shard`. With one process, a ready dataset will do.
        steps: The items that each rank yields in an epoch. Running short raises.
        transform: Called on each converted item.
        copy: False hands over TensorFlow's own memory. An in-place edit then reaches any
            `cache()`, `from_tensor_slices` source or constant that the batch came from.
        seed: With the epoch, decides `shard.seed`, and the pipeline's shuffles and random ops.
        rank: By default from torch.distributed, then the environment.
        world_size: Likewise.
    """

    def __init__(
        self,
        make_pipeline: Any,
        *,
        steps: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        copy: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        tf = sys.modules.get("tensorflow")
        ready = tf is not None and isinstance(make_pipeline, tf.data.Dataset)
        source = TFSource(
            ready=make_pipeline if ready else None,
            factory=None if ready else Portable("make_pipeline", make_pipeline),
            steps=optional_integer("steps", steps, 1),
            transform=Portable.optional("transform", transform),
            copy=flag("copy", copy),
            seed=integer("seed", seed),
            ranks=Ranks(rank, world_size),
        )
        super().__init__(source)
        self._name = getattr(make_pipeline, "__qualname__", type(make_pipeline).__name__)
        self._steps = source.steps

    def __repr__(self) -> str:
        return f"TFDataset({self._name}, steps={self._steps})"
