"""What every dataset that runs a feed does: epochs, workers, transforms and state."""

import contextlib
import secrets
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch.utils.data import IterableDataset

from tf2torch.dataset.engine import run_tasks
from tf2torch.dataset.feed import Feed, Run
from tf2torch.dataset.tasks import Task
from tf2torch.dataset.transforms import Transforms
from tf2torch.dataset.transit import Packed
from tf2torch.dataset.workbench import Workbench
from tf2torch.order.schedule import Batching
from tf2torch.order.state import Position, load_state, save_state, settle_shuffles
from tf2torch.runtime.arguments import integer
from tf2torch.runtime.epoch import SharedEpoch
from tf2torch.runtime.lazy import lazy
from tf2torch.runtime.ranks import Ranks, refuse_second_sharding
from tf2torch.runtime.workers import in_worker, thread_budget, worker_slot
from tf2torch.schema.specs import Spec
from tf2torch.tf.confine import confine_if_worker

ANY_NUMBER = 1 << 30


@dataclass(frozen=True)
class Options:
    batch_size: int | None
    even: bool
    drop_last: bool
    ranks: Ranks
    threads: int | None
    transforms: Transforms

    @property
    def batching(self) -> Batching:
        return Batching(self.batch_size or 1, self.even, self.drop_last)


@dataclass
class _Progress:
    """How far the latest `iter()` has come."""

    start: Position
    slot: tuple[int, int]
    token: int = 0  # of the loaded state that it continues
    run: Run | None = None
    next_step: int = 0


class FeedDataset(IterableDataset[Any]):
    """`Loader` drives the methods with one leading underscore; users never need them."""

    def __init__(self, feed: Feed, options: Options) -> None:
        self._feed, self._options = feed, options
        self._epoch = SharedEpoch()
        self._base = Position()  # carries what a loaded state fixes for later epochs
        self._loaded: _Progress | None = None
        self._progress: _Progress | None = None

    @property
    def batch_size(self) -> int | None:
        return self._options.batch_size

    @property
    def features(self) -> dict[str, Spec] | type[bytes]:
        """The spec of each feature, which another dataset accepts as `features`."""
        specs = self._feed.schema.specs
        return bytes if specs is None else dict(specs)

    def __len__(self) -> int:
        """The number of items that this rank yields in an epoch."""
        return self._feed.length(self._options.batching, *self._options.ranks.resolve())

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's order. `Loader` does this by itself."""
        refuse_second_sharding(self._options.ranks)
        self._epoch.set(integer("epoch", epoch, 0))
        self._progress = None
        if self._loaded and self._loaded.start.epoch != epoch:
            self._loaded = None

    def __iter__(self) -> Iterator[Any]:
        refuse_second_sharding(self._options.ranks)
        epoch = self._epoch.begin_pass()
        progress, self._loaded = self._loaded, None
        if progress is None or progress.token == self._epoch.resumed:
            progress = _Progress(self._feed.epoch_start(epoch, self._base), worker_slot())
        elif progress.slot[1] == 1:
            progress = replace(progress, slot=worker_slot(), run=None)
        self._progress = progress
        return self._iterate(progress)

    def _iterate(self, progress: _Progress) -> Iterator[Any]:
        confine_if_worker(self._options.transforms.use_tensorflow)
        run, packing = self._run_of(progress), in_worker()
        stride = progress.slot[1] if self._feed.resumable else 1
        if progress.token:
            self._epoch.note_resumed(progress.token)
        with contextlib.closing(self._items(run, progress.slot)) as items:
            for step, item in items:
                progress.next_step = step + stride
                yield Packed(item) if packing and type(item) is dict else item
        whole = self._feed.shuffled and not progress.token and worker_slot()[0] == 0
        if whole and self._epoch.finish_pass(progress.start.epoch):
            warnings.warn(
                f"Epoch {progress.start.epoch} was run twice, in the same order. Call "
                "dataset.set_epoch(n) before each epoch, or use tf2torch.Loader, which does.",
                stacklevel=2,
            )

    def _run_of(self, progress: _Progress) -> Run:
        if progress.run is None:
            progress.run = self._begin(progress.start)
            progress.next_step = progress.run.first + progress.slot[0] * self._feed.resumable
        return progress.run

    def _begin(self, position: Position) -> Run:
        return self._feed.begin(position, self._options.batching, *self._options.ranks.resolve())

    def _workbench(self, pinned: Any = None) -> Workbench:
        threads = self._options.threads or thread_budget()
        return Workbench(threads, None if self._has_user_code else pinned)

    @property
    def _has_user_code(self) -> bool:
        return bool(self._options.transforms)

    def _items(
        self, run: Run, slot: tuple[int, int], pinned: Any = None
    ) -> Generator[tuple[int, Any], None, None]:
        # Costly batches are decoded one to a thread; a few single records make a batch's worth.
        most = (1 if self.batch_size else 16) if self._feed.schema.is_costly else ANY_NUMBER
        with (
            contextlib.closing(self._workbench(pinned)) as bench,
            contextlib.closing(run.tasks(bench, slot, most)) as tasks,
        ):
            yield from self._execute(tasks, bench)

    def _execute(
        self, tasks: Iterable[Task], bench: Workbench
    ) -> Generator[tuple[int, Any], None, None]:
        single = self.batch_size is None
        with contextlib.closing(run_tasks(self._feed, tasks, bench, single)) as items:
            for step, item in items:
                yield step, self._transform(item)

    def _transform(self, item: Any) -> Any:
        return self._options.transforms.apply(item, self._feed.schema, self.batch_size is None)

    def state_dict(self) -> dict[str, Any]:
        """The position of the latest iteration, for torchdata's `StatefulDataLoader`."""
        progress = self._loaded or self._progress
        if progress is None:
            progress = _Progress(
                self._feed.epoch_start(self._epoch.get(), self._base), worker_slot()
            )
        run = self._run_of(progress)
        step = progress.next_step if run.count is None else min(progress.next_step, run.count)
        state = self._save(run.position(step))
        return state if progress.slot[1] == 1 else {**state, "workers": progress.slot[1]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration, and only that one, continue from `state`."""
        position = self._load(state, worker_slot()[1])
        workers = state.get("workers", 1) if self._feed.resumable else 1
        shape = (self._options.ranks.resolve()[1], self._options.batching.size)
        if workers > 1 and position.history and position.history[-1][:2] != shape:
            raise ValueError(
                f"This state is for (world size, batch size) {position.history[-1][:2]}, not "
                f"{shape}, and one worker does not know what the others consumed. To change "
                "those on resuming, save and load the state of a tf2torch.Loader."
            )
        self._base, self._progress = position, None
        self._loaded = _Progress(position, (0, workers), secrets.randbits(62) + 1)

    @lazy
    def _identity(self) -> dict[str, Any]:
        options = {"even": self._options.even, "drop_last": self._options.drop_last}
        return {**self._feed.identity(), **options}

    def _save(self, position: Position) -> dict[str, Any]:
        own = tuple(shuffle for shuffle, _ in self._feed.shuffles())
        return save_state(self._identity, replace(position, shuffles=position.shuffles or own))

    def _load(self, state: Mapping[str, Any], workers: int = 1) -> Position:
        position = load_state(self._identity, state)
        if state.get("workers", workers) != workers:
            raise ValueError(
                f"This state is that of one of {state['workers']} workers, but here there are "
                f"{workers}. Load it through a StatefulDataLoader with as many workers."
            )
        settle_shuffles(position, self._feed.shuffles())
        if position.history and not self._feed.resumable:
            warnings.warn(
                f"index=False cannot resume within an epoch, so epoch {position.epoch} restarts.",
                stacklevel=3,
            )
            return replace(position, history=())
        return position

    def __getstate__(self) -> dict[str, Any]:
        loaded = self._loaded and replace(self._loaded, run=None)
        return {**vars(self), "_progress": None, "_loaded": loaded}
