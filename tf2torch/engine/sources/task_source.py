"""Runs a source's tasks ahead of the consumer: on native threads, Python threads or workers."""

import contextlib
import functools
import itertools
import math
import sys
import warnings
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Generic, NamedTuple

from tf2torch.engine.options import Options
from tf2torch.engine.parser import Parser
from tf2torch.engine.source import Items, Setup, Source, Workers
from tf2torch.engine.tasks import M, Task
from tf2torch.engine.workbench import Workbench
from tf2torch.order.shuffle import Shuffle
from tf2torch.order.state import Position, load_state, save_state, settle_shuffles
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.runtime.lazy import lazy
from tf2torch.runtime.slots import thread_budget, worker_slot
from tf2torch.runtime.threads import thread_pool
from tf2torch.schema.schema import Schema
from tf2torch.tf.confine import confine_if_worker

_RECORDS_A_TASK = 16  # costly ones that are not batched
# Few enough that large batches are shared, and enough that waiting for the GIL costs little.
_ROWS_A_THREAD = 32

# Makes a pass's tasks, given its workbench and the most steps to put in one.
MakeTasks = Callable[[Workbench, int], Generator[Task[M], None, None]]


class _Started(NamedTuple):
    steps: Sequence[int]
    items: Iterator[Any]
    threads: int


class TaskSource(Source, Generic[M]):
    """A source of parsed records. A subclass says what its tasks are, and how to start one."""

    can_pace = False  # its tasks are runs of native batches; see `Workbench.is_paced`
    is_remote = False  # so the first batch must not wait for the records of later ones

    def __init__(self, schema: Schema, options: Options) -> None:
        self.schema, self.options = schema, options
        self.is_shuffled, self.ranks = bool(options.shuffle), options.ranks
        self.yields_records = options.batch_size is None
        self.yields_batches = not self.yields_records
        self.drops_last = options.drop_last
        self.is_costly = schema.is_costly

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What a saved state must agree with."""

    @abstractmethod
    def shuffles(self) -> list[tuple[Shuffle, bool]]:
        """Each store's shuffle, and whether its mode was the user's choice."""

    @abstractmethod
    def start(self, task: Task[M], bench: Workbench) -> Iterator[Any]:
        """Starts the task, and yields an item for each of its steps; None for a lost one."""

    @abstractmethod
    def summary(self) -> str:
        """What it holds, in a few words, as far as that can be told at once."""

    def given(self) -> dict[str, Any]:
        return self.transforms()

    def transforms(self) -> dict[str, Any]:
        transform, traced = self.options.transform, self.options.tf_transform
        functions = {"transform": transform, "tf_transform": traced and traced.portable}
        return {name: function for name, function in functions.items() if function}

    def has_plain_rows(self, parser: Parser) -> bool:
        """Whether each unit becomes one dict, which no function of the user's has to see."""
        return bool(parser.schema.specs) and not (parser.skip or self.transforms())

    def transform(self, item: Any) -> Any:
        options = self.options
        if options.tf_transform:
            item = options.tf_transform(item, self.schema.specs)
        if options.transform and (item := options.transform(item)) is None:
            warnings.warn(
                "The transform returned None, which is yielded as it is. If it lacks a return, add "
                "one. To leave records out, use dataset.filter(fn, keys=[...]), which keeps len() "
                "and the ranks' steps right.",
                stacklevel=1,
            )
        return item

    def run(self, tasks: MakeTasks[M], setup: Setup, *salt: int) -> Items:
        """A pass's items. `salt` tells the pass from others, to seed the workers' generators."""
        if setup.start_workers:
            return self._in_workers(tasks, setup.start_workers(bool(self.given()), salt))
        return self._in_threads(tasks, setup)

    def _in_threads(self, make_tasks: MakeTasks[M], setup: Setup) -> Items:
        self.confine()
        # Costly batches are decoded one to a thread; a few single records make a batch's worth.
        batched = self.options.batch_size or setup.joined
        most = (1 if batched else _RECORDS_A_TASK) if self.is_costly else sys.maxsize
        # A transform's input never reaches the device, and a single record is not worth pinning.
        pinned = None if self.given() or not batched else setup.pinned
        threads = self.options.threads or thread_budget(self.is_costly)
        bench = Workbench(threads, pinned, self.can_pace)
        with contextlib.closing(bench), contextlib.closing(make_tasks(bench, most)) as tasks:
            yield from self.execute(tasks, bench)

    def _in_workers(self, make_tasks: MakeTasks[M], workers: Workers) -> Items:
        """This process still plans and fetches, so bytes are downloaded and inflated once."""
        with (
            contextlib.closing(Workbench(self.options.threads or thread_budget())) as bench,
            contextlib.closing(make_tasks(bench, 1 if self.options.batch_size else 32)) as tasks,
        ):
            yield from workers.map(replace(t, material=t.material.compact()) for t in tasks)

    def server(self) -> Callable[[Task[M]], Items]:
        self.confine()
        bench = Workbench(0)
        return lambda task: self.execute([task], bench)

    def confine(self) -> None:
        confine_if_worker(any(name.endswith("tf_transform") for name in self.given()))

    def execute(self, tasks: Iterable[Task[M]], bench: Workbench) -> Items:
        """The tasks' items, in order and transformed."""
        started = (_Started(task.steps, self.start(task, bench), task.threads) for task in tasks)
        if self.is_costly and bench.threads:
            ready = _decoded(
                started, bench, self.options.batch_size or _RECORDS_A_TASK, self.is_remote
            )
        else:
            ready = keep_ahead(started, functools.partial(_are_enough, bench), self.is_remote)
        with contextlib.closing(ready):
            for steps, items, _ in ready:
                for step, item in zip(steps, items, strict=True):
                    if item is not None:
                        yield step, self.transform(item)

    @lazy
    def _identity(self) -> dict[str, Any]:
        return {**self.identity(), "even": self.options.even, "drop_last": self.options.drop_last}

    def save(self, position: Position) -> dict[str, Any]:
        own = tuple(shuffle for shuffle, _ in self.shuffles())
        return save_state(self._identity, replace(position, shuffles=position.shuffles or own))

    def terms(self, position: Position) -> dict[str, Any]:
        size = {"batch_size": self.options.batch_size} if self.options.even else {}
        return {**super().terms(position), **size}

    def load(self, state: Mapping[str, Any]) -> Position:
        position, workers = load_state(self._identity, state), worker_slot().total
        if state.get("workers", workers) != workers:
            raise ValueError(
                f"This state is that of one of {state['workers']} workers, but here there are "
                f"{workers}. Load it through a StatefulDataLoader with as many workers."
            )
        settle_shuffles(position, self.shuffles())
        pairs = zip(position.shuffles or (), self.shuffles(), strict=True)
        scattered = ("global", "runs")
        if any(loaded.mode in scattered and own.mode == "block" for loaded, (own, _) in pairs):
            warnings.warn(
                "This state was saved with a global shuffle or one of runs, which it keeps, but "
                "on this data that is slow: it is compressed or remote, or each unit is only a "
                "part of a record. To start the next epoch with a block shuffle instead, do not "
                "load the state, and call "
                f"set_epoch({position.epoch + bool(position.history)}).",
                stacklevel=3,
            )
        if position.history and not self.is_resumable:
            warnings.warn(
                f"index=False cannot resume within an epoch, so epoch {position.epoch} restarts.",
                stacklevel=3,
            )
            return replace(position, history=())
        if position.history and state.get("workers", 1) > 1:
            saved = position.history[-1][:2]
            shape = self.options.ranks.resolve()[1], self.options.batching.size
            if saved != shape:
                raise ValueError(
                    f"This state is for (world size, batch size) {saved}, not {shape}, and one "
                    "worker does not know what the others consumed. To change those on resuming, "
                    "save and load the state of a tf2torch.Loader."
                )
        return position


def _are_enough(bench: Workbench, started: deque[_Started]) -> bool:
    """To keep all threads busy once the first is taken, as far as pinned memory lasts."""
    if not bench.threads or (len(started) - 1) * started[-1].threads >= bench.threads + 2:
        return True
    return bench.pinned is not None and len(started) > 1 and bench.pinned.is_spent


def _decoded(
    started: Iterable[_Started], bench: Workbench, rows: int, ramps: bool
) -> Generator[_Started, None, None]:
    """On Python threads, of which several share a batch of many `rows`, so that few are held."""
    threads = bench.threads
    at_once = min(threads, max(3, math.ceil(threads * _ROWS_A_THREAD / rows)))
    with thread_pool(threads) as pool:
        # More stretches than threads keep all of those busy while a batch is being prepared.
        bench.decoders = (pool, math.ceil(1.5 * threads / at_once)) if at_once < threads else None
        futures = (pool.submit(_decode_now, each) for each in started)
        yield from map(Future.result, keep_ahead(futures, at_once + 1, ramps))


def _decode_now(started: _Started) -> _Started:
    """Does a task's work in this thread. An error is raised later, after the items before it."""
    done: deque[Any] = deque()
    try:
        done.extend(started.items)
    except Exception as error:
        return started._replace(items=itertools.chain(done, _raising(error)))
    return started._replace(items=(done.popleft() for _ in range(len(done))))


def _raising(error: Exception) -> Iterator[Any]:
    raise error
    yield
