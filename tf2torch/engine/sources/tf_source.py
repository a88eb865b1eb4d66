"""Runs one shard of a user's tf.data pipeline in each rank and worker."""

import itertools
import random
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tf2torch.engine.source import Pass, Setup, Source
from tf2torch.errors import WorkerSafetyError
from tf2torch.hosts.tensorflow.seeds import ShardSeeds, is_endless, seeded
from tf2torch.order.permutation import derive_salt
from tf2torch.order.state import Position, load_state, save_state
from tf2torch.ranks.resolve import Ranks
from tf2torch.runtime.arguments import integer
from tf2torch.runtime.callables import Portable
from tf2torch.runtime.slots import in_worker, thread_budget, worker_slot
from tf2torch.tf.confine import confine_if_worker, tensorflow
from tf2torch.tf.convert import to_torch

_SLOW_TO_SKIP = 10_000  # items
_FACTORY = (
    "Pass a function instead: TFDataset(lambda shard: tf.data.TFRecordDataset(files)"
    ".shard(shard.count, shard.index).map(...))."
)


class Shard:
    """The part of the data that one pipeline should read: number `index` of `count`.

    `seed` changes with the epoch and is the same in every shard, so it can shuffle a list of
    files before that is sharded. A pipeline that reads `epoch` is made anew for each.
    """

    def __init__(self, index: int, count: int, epoch: int, seed: int) -> None:
        self._index, self.count, self._epoch, self.seed = index, count, epoch, seed
        self.index_was_read = self.epoch_was_read = False

    @property
    def index(self) -> int:
        self.index_was_read = True
        return self._index

    @property
    def epoch(self) -> int:
        self.epoch_was_read = True
        return self._epoch

    def __repr__(self) -> str:
        return (
            f"Shard(index={self._index}, count={self.count}, epoch={self._epoch}, seed={self.seed})"
        )


class _Request(NamedTuple):
    """Asks a worker for its next item of a pass."""

    serial: int  # of the pass
    position: Position


@dataclass
class _Stream:
    """A running pipeline."""

    elements: Iterator[Any]
    shard: Shard
    taken: int
    # For one that goes on across epochs: its origin, and its shard's index and count.
    identity: tuple[int, int, int] | None


@dataclass(eq=False)
class TFSource(Source):
    """A position's history is one (world size, workers, steps), as those decide the shards."""

    ready: Any
    factory: Portable | None
    steps: int | None
    transform: Portable | None
    copy: bool
    seed: int
    ranks: Ranks

    def __post_init__(self) -> None:
        self.keeps_workers = self.steps is not None
        self._idle: _Stream | None = None  # where the last pass left an endless pipeline
        self._passes = 0

    def __len__(self) -> int:
        if self.steps is None:
            raise TypeError("A TFDataset has a len() only if it is given steps=.")
        return self.steps

    def given(self) -> dict[str, Any]:
        return {"make_pipeline": self.factory or self.ready, "transform": self.transform}

    @property
    def runs_users_code(self) -> bool:
        return self.transform is not None  # the pipeline runs on TensorFlow's threads

    def terms(self, position: Position) -> dict[str, Any]:
        return {"seed": self.seed, "steps": self.steps, "epoch": position.epoch}

    def save(self, position: Position) -> dict[str, Any]:
        return {**save_state({"source": "TFDataset"}, position), "origin": position.origin}

    def load(self, state: Mapping[str, Any]) -> Position:
        position = load_state({"source": "TFDataset"}, state)
        # A state without an origin comes from a run that began a pipeline in every epoch.
        return replace(position, origin=integer("origin", state.get("origin", position.epoch), 0))

    def epoch_start(self, epoch: int, earlier: Position) -> Position:
        return Position(epoch, origin=min(epoch, earlier.origin))

    def open(self, position: Position, setup: Setup) -> Pass:
        rank, world = self.ranks.resolve()
        if setup.start_workers and self.ready is not None:
            raise self._not_ready()
        workers = setup.start_workers(True, (position.epoch, rank)) if setup.start_workers else None
        shape = world, len(workers) if workers else 1
        first = self._steps_taken(position, shape)
        items: Iterable[Any] = self._items(position, first)
        if workers:
            self._passes += 1
            request = _Request(self._passes, position)
            if self.steps is None:
                answers = workers.drain(request)
            else:  # so that none is left unanswered, and the workers can serve the next pass
                answers = workers.map(itertools.repeat(request, self.steps))
            items = itertools.islice(answers, first, None)
        return Pass(
            (numbered for numbered in enumerate(items, first)),
            lambda step: replace(position, history=((*shape, step),) if step else ()),
            self.steps,
            first,
        )

    def _steps_taken(self, position: Position, shape: tuple[int, int]) -> int:
        if not position.history:
            return 0
        if position.history[-1][:2] == shape:
            return position.history[-1][2]
        warnings.warn(
            f"This state is for (world size, workers) {position.history[-1][:2]}, not {shape}, so "
            f"the pipeline has other shards, and epoch {position.epoch} restarts.",
            stacklevel=1,
        )
        return 0

    def server(self) -> Callable[[_Request], Iterable[Any]]:
        running: dict[int, Iterator[Any]] = {}

        def respond(request: _Request) -> Iterable[Any]:
            if request.serial not in running:
                running.clear()  # which hands an endless pipeline on to the next pass
                running[request.serial] = self._items(request.position, 0)
            return itertools.islice(running[request.serial], 1)

        return respond

    def _items(self, position: Position, first: int) -> Generator[Any, None, None]:
        """This process's items of the position's epoch, from the `first` on."""
        (rank, world), (worker, workers) = self.ranks.resolve(), worker_slot()[:2]
        if self.ready is not None and (world > 1 or in_worker()):
            raise self._not_ready()
        confine_if_worker(True)
        quota = None if self.steps is None else len(range(worker, self.steps, workers))
        earlier = (position.epoch - position.origin) * (quota or 0)
        stream = self._stream(position, rank * workers + worker, world * workers, earlier, first)
        taken = first
        try:
            for element in itertools.islice(stream.elements, quota and quota - first):
                stream.taken, taken = stream.taken + 1, taken + 1
                item = to_torch(element, copy=self.copy)
                yield self.transform(item) if self.transform else item
        finally:
            self._idle = stream if stream.identity else None
        if quota is not None and taken < quota:
            raise ValueError(
                f"The pipeline of {stream.shard} ended after {taken} of its {quota} items, so this "
                f"rank cannot take steps={self.steps}. Add .repeat() to the pipeline, or lower "
                "steps."
            )

    def _stream(
        self, position: Position, index: int, count: int, earlier: int, first: int
    ) -> _Stream:
        """One at the epoch's `first` item. If it is endless, past epochs took `earlier` items."""
        identity, tf = (position.origin, index, count), tensorflow()
        idle, self._idle = self._idle, None
        if idle and idle.identity == identity and idle.taken <= earlier + first:
            for _ in itertools.islice(idle.elements, earlier + first - idle.taken):
                idle.taken += 1
            return idle
        shard, pipeline = self._build(tf, index, count, position.epoch)
        goes_on = self.steps is not None and not shard.epoch_was_read and is_endless(tf, pipeline)
        if goes_on and position.origin != position.epoch:
            shard, pipeline = self._build(tf, index, count, position.origin)
        skipped = first + earlier * goes_on
        if skipped >= _SLOW_TO_SKIP and worker_slot().number == 0:
            warnings.warn(
                f"To go on where it was, this pipeline first makes and drops {skipped:,} items. A "
                "stock DataLoader does that in every epoch, unless it has persistent_workers=True.",
                stacklevel=1,
            )
        with tf.device("/CPU:0"):
            elements = iter(pipeline.skip(skipped) if skipped else pipeline)
        return _Stream(elements, shard, skipped, identity if goes_on else None)

    def _build(self, tf: Any, index: int, count: int, epoch: int) -> tuple[Shard, Any]:
        seed = int(random.Random(f"{self.seed},{epoch}").random() * 2**31)
        shard = Shard(index, count, epoch, seed)
        shared = ShardSeeds(seed, derive_salt("lasting", self.seed))
        with tf.device("/CPU:0"), seeded(tf, derive_salt(seed, index, count), shared):
            pipeline = self.factory(shard) if self.factory else self.ready
        if not isinstance(pipeline, tf.data.Dataset):
            raise TypeError(
                f"make_pipeline must return a tf.data.Dataset, not {type(pipeline).__name__}"
            )
        if count > 1 and not shard.index_was_read:
            raise WorkerSafetyError(
                f"make_pipeline never read shard.index, so all {count} shards would yield "
                "the same data. Add .shard(shard.count, shard.index) before any shuffle."
            )
        if count > 1 and not pipeline.options().threading.private_threadpool_size:
            options = tf.data.Options()
            options.threading.private_threadpool_size = thread_budget()
            with tf.device("/CPU:0"):
                pipeline = pipeline.with_options(options)
        return shard, pipeline

    def _not_ready(self) -> WorkerSafetyError:
        return WorkerSafetyError(
            "A ready tf.data.Dataset cannot be divided among ranks or sent to workers; each would "
            f"yield all of it. {_FACTORY}"
        )

    def __getstate__(self) -> dict[str, Any]:
        if self.ready is not None:
            raise self._not_ready()
        return {**vars(self), "_idle": None}
