"""Runs tasks ahead of the consumer, and yields their items in order."""

import contextlib
import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any, TypeVar

from tf2torch.dataset.feed import Feed
from tf2torch.dataset.tasks import Task
from tf2torch.dataset.workbench import Workbench
from tf2torch.files.threads import map_ahead

T = TypeVar("T")
Started = tuple[Task, Iterator[Any]]


def run_tasks(
    feed: Feed, tasks: Iterable[Task], bench: Workbench, single: bool
) -> Generator[tuple[int, Any], None, None]:
    """(step, item) for each step that has an item."""
    started = ((task, feed.start(task, bench, single)) for task in tasks)
    if feed.schema.is_costly and bench.threads:
        ready = map_ahead(_decode, started, bench.threads, bench.threads + 1)
    else:
        ready = keep_ahead(started, bench.threads and bench.threads + 2)
    with contextlib.closing(ready):
        for task, items in ready:
            for step, item in zip(task.steps, items, strict=True):
                if item is None and task.keep_steps:
                    item = feed.substitute(task.epoch, bench, single)
                if item is not None:
                    yield step, item


def keep_ahead(source: Iterator[T], depth: int) -> Generator[T, None, None]:
    """Draws `depth` items early. A failure to draw one is raised in its turn."""
    waiting: deque[T] = deque()
    try:
        for item in source:
            waiting.append(item)
            if len(waiting) > depth:
                yield waiting.popleft()
    except Exception:
        yield from waiting
        raise
    while waiting:
        yield waiting.popleft()


def _decode(started: Started) -> Started:
    task, items = started
    done: deque[Any] = deque()
    try:
        done.extend(items)
    except Exception as error:
        return task, itertools.chain(done, _raising(error))
    return task, (done.popleft() for _ in range(len(done)))


def _raising(error: Exception) -> Iterator[Any]:
    raise error
    yield
