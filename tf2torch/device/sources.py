"""How `Loader` gets items from each kind of source."""

import contextlib
import functools
import itertools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from multiprocessing.context import BaseContext
from typing import Any

import torch

from tf2torch.dataset.base import FeedDataset
from tf2torch.dataset.tasks import Task
from tf2torch.dataset.workbench import Allocator, Workbench
from tf2torch.device.check import check
from tf2torch.device.start_method import choose_context
from tf2torch.device.workers import Server, Workers
from tf2torch.order.permutation import derive_key
from tf2torch.order.state import Position, load_state, save_state
from tf2torch.tf.confine import confine_if_worker
from tf2torch.tf.dataset import TFDataset

Items = Generator[tuple[int, Any], None, None]


@dataclass(frozen=True)
class WorkerOptions:
    count: int
    context: BaseContext | None
    check: bool


@dataclass
class Opened:
    """A pass that is ready to be iterated, from any thread."""

    items: Items  # (step, item)
    count: int | None
    position_after: Callable[[int], Position]
    interrupt: Callable[[], Any] = lambda: None
    handed_over: Callable[[int], None] = lambda steps: None
    has_workers: bool = False
    reads_ahead: bool = False  # by itself, in native threads, with little left to do in Python


class Source(ABC):
    has_state = True

    def __init__(self, dataset: Any, workers: WorkerOptions) -> None:
        self.dataset, self._workers = dataset, workers

    @abstractmethod
    def open(self, position: Position, pinned: Allocator | None) -> Opened: ...

    @abstractmethod
    def save(self, position: Position) -> dict[str, Any]: ...

    @abstractmethod
    def load(self, state: Mapping[str, Any]) -> Position: ...

    def own_epoch(self) -> int:
        """The epoch that the user has set on the source itself."""
        return int(self.dataset._epoch.get())

    def take_loaded(self) -> Position | None:
        """A state that the user has loaded into the source itself."""
        return None

    def epoch_start(self, epoch: int, earlier: Position) -> Position:
        return Position(epoch)

    def _start_workers(self, server: Server, may_use_tensorflow: bool, *key: int) -> Workers:
        options = self._workers
        context = choose_context(options.context, may_use_tensorflow)
        if options.check:
            check(self.dataset, multiprocessing_context=context)
        seed = derive_key("workers", torch.initial_seed(), *key)
        return Workers(context, options.count, server, self.dataset, seed)


class FeedSource(Source):
    """This process plans and fetches; workers parse and transform what they are sent.

    So each byte is downloaded, inflated and buffered once a rank, however many workers it has.
    """

    dataset: FeedDataset

    def take_loaded(self) -> Position | None:
        loaded, self.dataset._loaded = self.dataset._loaded, None
        return loaded.start if loaded else None

    def epoch_start(self, epoch: int, earlier: Position) -> Position:
        return self.dataset._feed.epoch_start(epoch, earlier)

    def save(self, position: Position) -> dict[str, Any]:
        return self.dataset._save(position)

    def load(self, state: Mapping[str, Any]) -> Position:
        return self.dataset._load(state)

    def open(self, position: Position, pinned: Allocator | None) -> Opened:
        dataset = self.dataset
        run = dataset._begin(position)
        if not self._workers.count:
            light = not (dataset._has_user_code or dataset._feed.schema.is_costly)
            items = dataset._items(run, (0, 1), pinned)
            return Opened(
                items, run.count, run.position, reads_ahead=light and dataset._feed.is_native
            )
        rank = dataset._options.ranks.resolve()[0]
        workers = self._start_workers(
            _serve_tasks, dataset._has_user_code, position.epoch, run.first, rank
        )

        def through_workers() -> Items:
            with (
                contextlib.closing(workers),
                contextlib.closing(dataset._workbench()) as bench,
                contextlib.closing(
                    run.tasks(bench, (0, 1), 1 if dataset.batch_size else 32)
                ) as tasks,
            ):
                for items in workers.map(task.compact() for task in tasks):
                    yield from items

        return Opened(through_workers(), run.count, run.position, workers.stop, has_workers=True)


def _serve_tasks(dataset: FeedDataset) -> Callable[[Task], Any]:
    confine_if_worker(dataset._options.transforms.use_tensorflow)
    bench = Workbench(0)
    return lambda task: list(dataset._execute([task], bench))


class PipelineSource(Source):
    """A `TFDataset`. Its state is the epoch, as only the pipeline knows the order within one."""

    dataset: TFDataset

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

    def open(self, position: Position, pinned: Allocator | None) -> Opened:
        dataset, epoch = self.dataset, position.epoch
        rank, world = dataset._ranks.resolve()

        def after(steps: int) -> Position:
            return replace(position, history=((world, 1, steps),))

        if not self._workers.count:
            return Opened(_numbered(dataset._items(epoch)), dataset._steps, after)
        if dataset._ready is not None:
            raise dataset._not_ready()
        workers = self._start_workers(functools.partial(_serve_pipeline, epoch), True, epoch, rank)
        items = _numbered(workers.drain(), workers.close)
        return Opened(items, dataset._steps, after, workers.stop, has_workers=True)


def _serve_pipeline(epoch: int, dataset: TFDataset) -> Callable[[None], Any]:
    items = dataset._items(epoch)
    return lambda _: list(itertools.islice(items, 1))


def _numbered(items: Iterator[Any], close: Callable[[], None] | None = None) -> Items:
    try:
        yield from enumerate(items)
    finally:
        if close:
            close()
