"""`TFDataset`: any tf.data pipeline as a torch dataset."""

import itertools
import random
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any

from torch.utils.data import IterableDataset

from tf2torch.errors import WorkerSafetyError
from tf2torch.runtime.arguments import flag, integer, optional_integer
from tf2torch.runtime.callables import Portable
from tf2torch.runtime.epoch import SharedEpoch
from tf2torch.runtime.ranks import Ranks, refuse_second_sharding
from tf2torch.runtime.workers import in_worker, thread_budget, worker_slot
from tf2torch.tf.confine import confine_if_worker, tensorflow
from tf2torch.tf.convert import to_torch

_FACTORY = (
    "Pass a function instead: TFDataset(lambda shard: tf.data.TFRecordDataset(files)"
    ".shard(shard.count, shard.index).map(...))."
)


class Shard:
    """The part of the data that one pipeline should read: number `index` of `count`.

    `seed` changes with the epoch and is the same in every shard, so it can shuffle a list of
    files before that is sharded.
    """

    def __init__(self, index: int, count: int, epoch: int, seed: int) -> None:
        self._index, self.count, self.epoch, self.seed = index, count, epoch, seed
        self._was_read = False

    @property
    def index(self) -> int:
        self._was_read = True
        return self._index

    def __repr__(self) -> str:
        return (
            f"Shard(index={self._index}, count={self.count}, epoch={self.epoch}, seed={self.seed})"
        )


class TFDataset(IterableDataset[Any]):
    """Runs `make_pipeline(shard)`, a `tf.data.Dataset`, on the CPU in each rank and worker.

    The pipeline decides the order, so the number of steps and resuming are up to it too.

    >>> TFDataset(lambda shard: tf.data.TFRecordDataset(files).shard(shard.count, shard.index))

    Args:
        make_pipeline: A function of a `Shard`. With one process, a ready dataset will do.
        steps: The items that each rank yields in an epoch. Running short raises.
        transform: Called on each converted item.
        copy: False hands over TensorFlow's own memory. An in-place edit then reaches any
            `cache()`, `from_tensor_slices` source or constant that the batch came from.
        seed: With the epoch, decides `shard.seed`.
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
        self._ready = make_pipeline if ready else None
        self._factory = None if ready else Portable("make_pipeline", make_pipeline)
        self._steps = optional_integer("steps", steps, 1)
        self._transform = Portable.optional("transform", transform)
        self._copy, self._seed = flag("copy", copy), integer("seed", seed)
        self._ranks = Ranks(rank, world_size)
        self._epoch = SharedEpoch()

    def __len__(self) -> int:
        if self._steps is None:
            raise TypeError("A TFDataset has a len() only if it is given steps=.")
        return self._steps

    def set_epoch(self, epoch: int) -> None:
        refuse_second_sharding(self._ranks)
        self._epoch.set(integer("epoch", epoch, 0))

    def __iter__(self) -> Iterator[Any]:
        refuse_second_sharding(self._ranks)
        return self._items(self._epoch.begin_pass())

    def _items(self, epoch: int) -> Generator[Any, None, None]:
        (rank, world), (worker, workers) = self._ranks.resolve(), worker_slot()
        if self._ready is not None and (world > 1 or in_worker()):
            raise self._not_ready()
        confine_if_worker(True)
        tf = tensorflow()
        seed = int(random.Random(f"{self._seed},{epoch}").random() * 2**31)
        shard = Shard(rank * workers + worker, world * workers, epoch, seed)
        quota = None if self._steps is None else len(range(worker, self._steps, workers))
        with tf.device("/CPU:0"):
            elements = iter(self._pipeline(tf, shard))
        taken = 0
        for element in itertools.islice(elements, quota):
            item = to_torch(element, copy=self._copy)
            yield self._transform(item) if self._transform else item
            taken += 1
        if quota is not None and taken < quota:
            raise ValueError(
                f"The pipeline of {shard} ended after {taken} of its {quota} items, so this rank "
                f"cannot take steps={self._steps}. Add .repeat() to the pipeline, or lower steps."
            )

    def _pipeline(self, tf: Any, shard: Shard) -> Any:
        pipeline = self._factory(shard) if self._factory else self._ready
        if not isinstance(pipeline, tf.data.Dataset):
            raise TypeError(
                f"make_pipeline must return a tf.data.Dataset, not {type(pipeline).__name__}"
            )
        if shard.count > 1 and not shard._was_read:
            raise WorkerSafetyError(
                f"make_pipeline never read shard.index, so all {shard.count} shards would yield "
                "the same data. Add .shard(shard.count, shard.index) before any shuffle."
            )
        if shard.count > 1 and not pipeline.options().threading.private_threadpool_size:
            options = tf.data.Options()
            options.threading.private_threadpool_size = thread_budget()
            pipeline = pipeline.with_options(options)
        return pipeline

    def _not_ready(self) -> WorkerSafetyError:
        return WorkerSafetyError(
            "A ready tf.data.Dataset cannot be divided among ranks or sent to workers; each would "
            f"yield all of it. {_FACTORY}"
        )

    def __getstate__(self) -> dict[str, Any]:
        if self._ready is not None:
            raise self._not_ready()
        return vars(self)
