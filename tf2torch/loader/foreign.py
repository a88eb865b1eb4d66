"""`Loader` over any other iterable of batches, a stock DataLoader included."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch.utils.data import ChainDataset, ConcatDataset, DataLoader, Dataset, IterableDataset

from tf2torch.engine.progress import Progress
from tf2torch.engine.source import Items, Pass, Setup, Source
from tf2torch.errors import SHARDED_PIPELINE
from tf2torch.hosts.tensorflow.fork import fork_may_hang
from tf2torch.hosts.torch_data import shut_down_workers
from tf2torch.loader.base_loader import BaseLoader
from tf2torch.loader.check import check, explain_worker_failure, unpicklable
from tf2torch.loader.sampler import LoaderProgress
from tf2torch.loader.start_method import choose_context
from tf2torch.loader.wrapped import count_shares, find_repeat, reads_all
from tf2torch.order.epochs import Choice
from tf2torch.order.state import Position
from tf2torch.ranks.resolve import data_parallel_size
from tf2torch.runtime.sized import length_or_none
from tf2torch.tf.confine import confine_if_worker

_INSIDE = ("sampler", "batch_sampler", "dataset")


@dataclass(frozen=True)
class _Snapshot(Position):
    """The source's own state when a batch left it. By the hand-over it has moved on."""

    state: Any = None

    @property
    def is_within_epoch(self) -> bool:
        return True  # for all that we can tell


class ForeignSource(Source):
    def __init__(self, source: Any, wants_workers: bool, checks: bool) -> None:
        self.dataset, self._checks = source, checks
        name = type(source).__name__
        map_style = isinstance(source, Dataset) and not isinstance(source, IterableDataset)
        if map_style or (not isinstance(source, Iterable) and hasattr(source, "__getitem__")):
            raise TypeError(
                f"{name} is a map-style dataset, and Loader needs batches. Use "
                "Loader(DataLoader(dataset, batch_size=...)), or ResidentLoader "
                "if it can be indexed with a tensor."
            )
        if type(source).__module__.startswith("tensorflow."):
            raise TypeError(
                f"Loader does not run TensorFlow itself. Use Loader({SHARDED_PIPELINE})."
            )
        if not isinstance(source, Iterable) or isinstance(source, (str, bytes, Mapping)):
            raise TypeError(f"Loader needs a dataset or an iterable of batches, not {name}")
        if wants_workers:
            raise ValueError(f"Loader cannot divide a {name} among workers. {_for_workers(source)}")
        # What Accelerate has prepared tells it when the last batch is out, and talks to the
        # other ranks. Its state methods work only if it was asked for them.
        self.is_in_step = hasattr(source, "gradient_state")
        stateful = _stock_part(source)
        self.has_state = hasattr(stateful, "state_dict") and hasattr(stateful, "load_state_dict")
        progress = getattr(source, "sampler", None)
        self._progress = progress if isinstance(progress, LoaderProgress) else None
        self._seen = self._look()
        own = next(filter(None, map(_progress_of, _epoch_owners(source))), None)
        self._epoch = own.next_start().position.epoch if own else self._seen.epoch  # as announced
        self._choice = Choice()
        self._used = self._has_loaded = False

    def __len__(self) -> int:
        return len(self.dataset)

    def count_shares(self) -> int | None:
        if self._progress:
            return self._progress.source.count_shares()
        return count_shares(self.dataset)

    @property
    def runs_users_code(self) -> bool:
        return True  # even with workers, a DataLoader's sampler runs here

    def _look(self) -> Choice:
        """The epoch that the source or something inside it was last given."""
        if self.is_in_step:
            return Choice(epoch=int(getattr(self.dataset, "iteration", 0)))
        for owner in _epoch_owners(self.dataset):
            if progress := _progress_of(owner):
                return progress.choice
            if isinstance(epoch := getattr(owner, "epoch", None), int):
                return Choice(epoch=epoch)
        return Choice()

    def inner_choice(self) -> Choice:
        if (seen := self._look()) != self._seen:
            self._seen, self._choice = seen, Choice(self._choice.serial + 1, seen.epoch)
            self._epoch = seen.epoch
        return self._choice

    def first_position(self) -> Position:
        return Position(self._epoch)

    def save(self, position: Position) -> dict[str, Any]:
        inner = position.state if isinstance(position, _Snapshot) else self.dataset.state_dict()
        return {"version": 1, "epoch": position.epoch, "source": copy.deepcopy(inner)}

    def load(self, state: Mapping[str, Any]) -> Position:
        if state.get("version") != 1 or "source" not in state or "history" in state:
            raise ValueError(
                f"This is no version 1 state of a Loader over a {type(self.dataset).__name__}"
            )
        self.announce(state["epoch"])
        self.dataset.load_state_dict(state["source"])
        self._seen, self._has_loaded = self._look(), True
        return _Snapshot(state["epoch"], state=state["source"])

    def epoch_start(self, epoch: int, earlier: Position) -> Position:
        return Position(epoch)

    def announce(self, epoch: int) -> None:
        for owner in _epoch_owners(self.dataset):
            if progress := _progress_of(owner):
                progress.next_start()  # so that it has heard of any earlier choice
                progress.epochs.aim_at(epoch)  # which other loaders over it should not follow
            elif epoch != self._epoch:  # a source may drop its position whenever it is told
                owner.set_epoch(epoch)
        self._epoch, self._seen = epoch, self._look()

    def open(self, position: Position, setup: Setup) -> Pass:
        source = self.dataset
        if isinstance(source, Iterator) and self._used:
            raise ValueError(
                f"A {type(source).__name__} can be read only once. Give Loader something that "
                "can be iterated again."
            )
        if self._has_loaded and not isinstance(position, _Snapshot):
            iter(source)  # uses up a state that set_epoch has overruled
        self._has_loaded = False
        self.announce(position.epoch)
        if self._used and isinstance(position, _Snapshot):  # a peek has used up the loaded state
            source.load_state_dict(position.state)
        self._used = True
        has_workers = isinstance(source, DataLoader) and source.num_workers > 0
        own_repeat = None if self.is_in_step else find_repeat(source)
        is_guarded = has_workers and self._checks
        with _safe_workers(_stock_part(source)) if is_guarded else contextlib.nullcontext():
            iterator = iter(source)
            # Accelerate starts the workers only for the first batch.
            first = list(itertools.islice(iterator, 1)) if self.is_in_step else []
        states: dict[int, Position] = {}  # by the step that follows, for the batches in flight

        def items() -> Items:
            try:
                for step, item in enumerate(itertools.chain(_emptying(first), iterator)):
                    if not step:  # what it tells its dataset as it starts is not the user's choice
                        self._seen = self._look()
                    if self.has_state:
                        epoch = self._progress.epoch if self._progress else position.epoch
                        state = copy.deepcopy(source.state_dict())
                        states[step + 1] = _Snapshot(epoch, state=state)
                        for old in [old for old in states if old < current.next_step - 1]:
                            del states[old]
                    if repeat := self._progress.handed_repeat if self._progress else own_repeat:
                        current.ends_in_repeat, current.repeat = True, repeat
                    yield step, item
                self._seen = self._look()
            except Exception as error:
                if has_workers:
                    explain_worker_failure(error)
                raise
            finally:
                if has_workers and not source.persistent_workers:
                    shut_down_workers(iterator)

        # A stateful source learns that its pass is over only by running off the end.
        count = None if self.has_state or self.is_in_step else _exact_length(source)
        current = Pass(items(), lambda step: states.get(step, position), count)
        return current

    def refuse_doubt(self) -> None:
        if not self.is_in_step and (ranks := data_parallel_size()) > 1 and reads_all(self.dataset):
            raise ValueError(
                f"Each of the {ranks} ranks would read all of this DataLoader's dataset, and no "
                "trainer can shard it inside a Loader. If each rank has data of its own, or should "
                "read everything, give the DataLoader sampler=DistributedSampler(dataset, "
                "num_replicas=1, rank=0, shuffle=...). If all ranks have the same data, divide it "
                "with sampler=DistributedSampler(dataset), or use "
                "Loader(accelerator.prepare(dataloader))."
            )


def _for_workers(source: Any) -> str:
    if isinstance(source, DataLoader):
        return "Give num_workers and multiprocessing_context to the DataLoader instead."
    return (
        "Leave out num_workers and multiprocessing_context. "
        f"If it runs a tf.data pipeline, replace it with {SHARDED_PIPELINE}, which takes workers. "
        "A DataLoader's workers would each yield every item, unless __iter__ divides them by "
        "get_worker_info()."
    )


def _stock_part(source: Any) -> Any:
    """The DataLoader inside one that Accelerate has prepared, or else `source`."""
    return getattr(source, "base_dataloader", source)


def _emptying(items: list[Any]) -> Iterator[Any]:
    while items:
        yield items.pop()


def _progress_of(owner: Any) -> Progress | None:
    """If it is one of our datasets, or the `sampler` of one of our loaders."""
    return owner if isinstance(owner, Progress) else getattr(owner, "__tf2torch__", None)


def _epoch_owners(source: Any) -> Iterator[Any]:
    """What has a `set_epoch` in a loader: itself, its samplers, and datasets inside wrappers."""
    waiting, seen = [source], set()
    for owner in waiting:
        if owner is not None and id(owner) not in seen:
            seen.add(id(owner))
            # A loader of ours only passes it on to its sampler.
            if hasattr(owner, "set_epoch") and not isinstance(owner, BaseLoader):
                yield owner
            waiting += [getattr(owner, name, None) for name in _INSIDE]
            waiting += owner.datasets if isinstance(owner, (ConcatDataset, ChainDataset)) else ()


def _exact_length(source: Any) -> int | None:
    dataset = getattr(source, "dataset", source)
    return None if isinstance(dataset, IterableDataset) else length_or_none(source)


@contextlib.contextmanager
def _safe_workers(loader: DataLoader[Any]) -> Iterator[None]:
    """While its workers start, gives a DataLoader a safe start method and our confinement."""
    context, initializer = loader.multiprocessing_context, loader.worker_init_fn
    try:
        if context is None and fork_may_hang():
            portable = not unpicklable("", (loader.dataset, loader.collate_fn, initializer))
            loader.multiprocessing_context = choose_context(None, portable)
        check(loader)
        loader.worker_init_fn = functools.partial(_confine_then, initializer)
        yield
    finally:
        loader.multiprocessing_context, loader.worker_init_fn = context, initializer


def _confine_then(initializer: Callable[[int], None] | None, worker_id: int) -> None:
    confine_if_worker(False)
    if initializer:
        initializer(worker_id)
