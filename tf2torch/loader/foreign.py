"""`Loader` over any other iterable of batches, a stock DataLoader included."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

from torch.utils.data import ChainDataset, ConcatDataset, DataLoader, Dataset, IterableDataset

from tf2torch.dataset.progress import Progress
from tf2torch.dataset.source import Items, Pass, Setup, Source
from tf2torch.loader.check import check, explain_worker_failure, unpicklable
from tf2torch.loader.start_method import choose_context
from tf2torch.order.state import Position
from tf2torch.runtime.fork import fork_may_hang
from tf2torch.tf.confine import confine_if_worker

_INSIDE = ("sampler", "batch_sampler", "dataset")


@dataclass(frozen=True)
class _Snapshot(Position):
    """The source's own state when a batch left it. By the hand-over it has moved on."""

    state: Any = None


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
            raise TypeError("Loader does not run TensorFlow itself. Use Loader(TFDataset(...)).")
        if not isinstance(source, Iterable) or isinstance(source, (str, bytes, Mapping)):
            raise TypeError(f"Loader needs a dataset or an iterable of batches, not {name}")
        if wants_workers:
            raise ValueError(
                f"Loader cannot divide a {name} among workers. Give num_workers and "
                "multiprocessing_context to a DataLoader, and wrap that."
            )
        self.has_state = hasattr(source, "state_dict") and hasattr(source, "load_state_dict")
        progress = getattr(source, "sampler", None)
        self._progress = progress if isinstance(progress, Progress) else None
        self._announced = self._progress.epoch if self._progress else 0
        self._last_seen = self._own_epoch()
        self._used = False

    def __len__(self) -> int:
        return len(self.dataset)

    def _own_epoch(self) -> int:
        # A loader of ours runs ahead with the prefetch, so its epoch is not the user's choice.
        for owner in () if self._progress else _epoch_owners(self.dataset):
            if ours := getattr(owner, "__tf2torch__", None):
                return int(ours.chosen.get())
            epoch = getattr(owner, "_epoch", None) or getattr(owner, "epoch", None)
            if isinstance(epoch, int):
                return epoch
        return self._announced

    def follower(self) -> Progress:
        return Progress(self, self._own_epoch())

    def steer(self, follower: Progress) -> None:
        """Before a pass, passes on an epoch that the user has set on a sampler or a dataset."""
        if (epoch := self._own_epoch()) != self._last_seen:
            self._last_seen = epoch
            follower.set_epoch(epoch)

    def save(self, position: Position) -> dict[str, Any]:
        inner = position.state if isinstance(position, _Snapshot) else self.dataset.state_dict()
        return {"version": 1, "epoch": position.epoch, "source": copy.deepcopy(inner)}

    def load(self, state: Mapping[str, Any]) -> Position:
        if state.get("version") != 1 or "source" not in state or "history" in state:
            raise ValueError(
                f"This is no version 1 state of a Loader over a {type(self.dataset).__name__}"
            )
        self._announce(state["epoch"])
        self.dataset.load_state_dict(state["source"])
        return _Snapshot(state["epoch"], state=state["source"])

    def epoch_start(self, epoch: int, earlier: Position) -> Position:
        self._announce(epoch)
        return Position(epoch)

    def _announce(self, epoch: int) -> None:
        """Only on a change, because a source may drop its position whenever it is told."""
        if epoch != self._own_epoch():
            for owner in _epoch_owners(self.dataset):
                owner.set_epoch(epoch)
        self._announced = epoch
        self._last_seen = self._own_epoch()

    def open(self, position: Position, setup: Setup) -> Pass:
        source = self.dataset
        if isinstance(source, Iterator) and self._used:
            raise ValueError(
                f"A {type(source).__name__} can be read only once. Give Loader something that "
                "can be iterated again."
            )
        if self._used and isinstance(position, _Snapshot):  # a peek has used up the loaded state
            source.load_state_dict(position.state)
        elif self._used and self._progress:
            self._progress.set_epoch(position.epoch)
        self._used = True
        has_workers = isinstance(source, DataLoader) and source.num_workers > 0
        with _safe_workers(source) if has_workers and self._checks else contextlib.nullcontext():
            iterator = iter(source)
        states: dict[int, Position] = {}  # by the step that follows, for the batches in flight

        def items() -> Items:
            try:
                for step, item in enumerate(iterator):
                    if self.has_state:
                        epoch = self._progress.epoch if self._progress else position.epoch
                        state = copy.deepcopy(source.state_dict())
                        states[step + 1] = _Snapshot(epoch, state=state)
                        for old in [old for old in states if old < current.next_step]:
                            del states[old]
                    yield step, item
            except Exception as error:
                if has_workers:
                    explain_worker_failure(error)
                raise
            finally:
                if has_workers and not source.persistent_workers:
                    # Waiting for the iterator to be collected would leave them behind on an error.
                    getattr(iterator, "_shutdown_workers", lambda: None)()

        # A stateful source learns that its pass is over only by running off the end.
        count = None if self.has_state else _exact_length(source)
        current = Pass(items(), lambda step: states.get(step, position), count)
        return current


def _epoch_owners(source: Any) -> Iterator[Any]:
    """What has a `set_epoch` in a loader: itself, its samplers, and datasets inside wrappers."""
    waiting, seen = [source], set()
    for owner in waiting:
        if owner is not None and id(owner) not in seen:
            seen.add(id(owner))
            if hasattr(owner, "set_epoch"):
                yield owner
            waiting += [getattr(owner, name, None) for name in _INSIDE]
            waiting += owner.datasets if isinstance(owner, (ConcatDataset, ChainDataset)) else ()


def _exact_length(source: Any) -> int | None:
    dataset = getattr(source, "dataset", source)
    if isinstance(dataset, IterableDataset) or not isinstance(source, Sized):
        return None
    try:
        return len(source)
    except TypeError:  # a DataLoader whose sampler has no length
        return None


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
