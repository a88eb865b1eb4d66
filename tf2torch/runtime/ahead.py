"""Loops that start work before its result is wanted."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, wait
from typing import TypeVar

from tf2torch.runtime.threads import thread_pool

T = TypeVar("T")
R = TypeVar("R")


def keep_ahead(
    started: Iterable[T], enough: int | Callable[[deque[T]], bool], ramps: bool = False
) -> Generator[T, None, None]:
    """Yields the items in order, but draws them early: drawing one is what starts its work.

    `enough` is how many to hold back, or a test of whether those waiting are enough. A failure
    to draw one is raised in its turn. Where drawing is slow, it `ramps`: it holds back no more
    than it has yielded.
    """
    waiting: deque[T] = deque()
    yielded = 0
    try:
        for item in started:
            waiting.append(item)
            del item
            while waiting and (
                (ramps and len(waiting) > yielded)
                or (enough(waiting) if callable(enough) else len(waiting) > enough)
            ):
                yielded += 1
                yield waiting.popleft()
    except Exception:
        yield from waiting
        raise
    while waiting:
        yield waiting.popleft()


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int | None = None
) -> Generator[R, None, None]:
    """`map` on threads, in order, with a bounded number of results waiting. With 0, plain `map`."""
    if not threads:
        yield from map(function, items)
        return
    with thread_pool(threads) as pool:
        futures = (pool.submit(function, item) for item in items)
        yield from map(Future.result, keep_ahead(futures, ahead or 4 * threads))


def in_rotation(askers: Iterable[Callable[[], Callable[[], T | None]]]) -> Generator[T, None, None]:
    """Takes from the askers in turn, until each has given None.

    Calling one asks for an item, and returns the function that waits for that. One that
    is listed several times is asked that far ahead.
    """
    asked = deque((asker, asker()) for asker in askers)
    while asked:
        asker, answer = asked.popleft()
        if (item := answer()) is not None:
            asked.append((asker, asker()))
            yield item


def run_shared(executor: Executor, calls: list[Callable[[], R]]) -> list[R]:
    """For one of the executor's own threads, which makes each call that no other has begun.

    All have ended when the first one's failure is raised.
    """
    futures = [executor.submit(call) for call in calls]
    for number, call in enumerate(calls):
        if futures[number].cancel():
            futures[number] = Future()
            try:
                futures[number].set_result(call())
            except Exception as error:
                futures[number].set_exception(error)
    wait(futures)
    return [future.result() for future in futures]
