"""Repeating, mixing and shuffling iterators. Randomness comes from NumPy's global generator."""

import bisect
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")

__all__ = ["cycle", "sample_iterators", "shuffle_iterator"]


def cycle(iterator_fn: Callable[[], Iterable[T]]) -> Iterator[T]:
    """The items of `iterator_fn()`, again and again; nothing if it has none."""
    empty = False
    while not empty:
        empty = True
        for item in iterator_fn():
            empty = False
            yield item


def sample_iterators(
    iterators: Sequence[Callable[[], Iterable[T]]], ratios: Sequence[float], infinite: bool = True
) -> Iterator[T]:
    """Draws each item from a source chosen at random in proportion to `ratios`."""
    if len(iterators) != len(ratios) or min(ratios, default=0) < 0:
        raise ValueError(f"{len(iterators)} sources need as many ratios, none below 0: {ratios}")
    live = [
        (cycle(make) if infinite else iter(make()), ratio)
        for make, ratio in zip(iterators, ratios, strict=True)
        if ratio
    ]
    while live:
        edges = list(itertools.accumulate(ratio for _, ratio in live))
        while True:
            selected = bisect.bisect(edges, np.random.random() * edges[-1], hi=len(live) - 1)
            try:
                item = next(live[selected][0])
            except StopIteration:
                del live[selected]
                break
            yield item


def shuffle_iterator(iterator: Iterable[T], queue_size: int) -> Iterator[T]:
    """Yields a random one of `queue_size` waiting items, and refills its place."""
    source = iter(iterator)
    waiting = list(itertools.islice(source, max(1, queue_size)))
    if len(waiting) < queue_size:
        warnings.warn(f"There are fewer items than the queue size, {queue_size}.", stacklevel=2)
    for arrival in source:
        place = np.random.randint(len(waiting))
        yield waiting[place]
        waiting[place] = arrival
    yield from (waiting[place] for place in np.random.permutation(len(waiting)))
