"""`TFDataset`: any tf.data pipeline as a torch dataset."""

import functools
import itertools
import random
import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tf2torch.dataset.base import BaseDataset
from tf2torch.dataset.source import Pass, Setup, Source
from tf2torch.errors import WorkerSafetyError
from tf2torch.order.state import Position, load_state, save_state
from tf2torch.runtime.arguments import flag, integer, optional_integer
from tf2torch.runtime.callables import Portable
from tf2torch.runtime.ranks import Ranks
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
        self.index_was_read = False

    @property
    def index(self) -> int:
        self.index_was_read = True
        return self._index

    def __repr__(self) -> str:
        return (
            f"Shard(index={self._index}, count={self.count}, epoch={self.epoch}, seed={self.seed})"
        )


class TFDataset(BaseDataset):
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
        source = _TFSource(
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


@dataclass(eq=False)
class _TFSource(Source):
    """Its state is the epoch, as only the user's pipeline knows the order within one."""

    ready: Any
    factory: Portable | None
    steps: int | None
    transform: Portable | None
    copy: bool
    seed: int
    ranks: Ranks

    def __len__(self) -> int:
        if self.steps is None:
            raise TypeError("A TFDataset has a len() only if it is given steps=.")
        return self.steps

    def given(self) -> dict[str, Any]:
        return {"make_pipeline": self.factory or self.ready, "transform": self.transform}

    def save(self, position: Position) -> dict[str, Any]:
        return save_state({"source": "TFDataset"}, position)

    def load(self, state: Mapping[str, Any]) -> Position:
        position = load_state({"source": "TFDataset"}, state)
        if position.history:
            warnings.warn(
                f"A TFDataset cannot resume within an epoch, so epoch {position.epoch} restarts.",
                stacklevel=3,
            )
        return Position(position.epoch)

    def open(self, position: Position, setup: Setup) -> Pass:
        epoch, (rank, world) = position.epoch, self.ranks.resolve()
        items: Iterable[Any] = self._items(epoch)
        if setup.start_workers:
            if self.ready is not None:
                raise self._not_ready()
            items = setup.start_workers(True, (epoch, rank)).drain(epoch)
        return Pass(
            (numbered for numbered in enumerate(items)),
            lambda step: Position(epoch, ((world, 1, step),) if step else ()),
            self.steps,
        )

    def server(self) -> Callable[[int], Iterable[Any]]:
        items_of = functools.cache(self._items)
        return lambda epoch: itertools.islice(items_of(epoch), 1)

    def _items(self, epoch: int) -> Generator[Any, None, None]:
        (rank, world), (worker, workers) = self.ranks.resolve(), worker_slot()[:2]
        if self.ready is not None and (world > 1 or in_worker()):
            raise self._not_ready()
        confine_if_worker(True)
        tf = tensorflow()
        seed = int(random.Random(f"{self.seed},{epoch}").random() * 2**31)
        shard = Shard(rank * workers + worker, world * workers, epoch, seed)
        quota = None if self.steps is None else len(range(worker, self.steps, workers))
        with tf.device("/CPU:0"):
            elements = iter(self._pipeline(tf, shard))
        taken = 0
        for element in itertools.islice(elements, quota):
            item = to_torch(element, copy=self.copy)
            yield self.transform(item) if self.transform else item
            taken += 1
        if quota is not None and taken < quota:
            raise ValueError(
                f"The pipeline of {shard} ended after {taken} of its {quota} items, so this rank "
                f"cannot take steps={self.steps}. Add .repeat() to the pipeline, or lower steps."
            )

    def _pipeline(self, tf: Any, shard: Shard) -> Any:
        pipeline = self.factory(shard) if self.factory else self.ready
        if not isinstance(pipeline, tf.data.Dataset):
            raise TypeError(
                f"make_pipeline must return a tf.data.Dataset, not {type(pipeline).__name__}"
            )
        if shard.count > 1 and not shard.index_was_read:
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
        if self.ready is not None:
            raise self._not_ready()
        return vars(self)
