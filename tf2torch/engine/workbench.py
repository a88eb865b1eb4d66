"""The threads, memory and open files of one pass."""

import copy
import functools
import itertools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, TypeVar

import torch
from torch import Tensor

from tf2torch.device.pinned import PinnedBudget, pageable
from tf2torch.runtime.ahead import run_shared
from tf2torch.runtime.pools import Pools

T = TypeVar("T")

_FEWEST_TO_SHARE = 4  # items for each thread


class Workbench:
    """With no threads, work runs when its result is asked for.

    With `pinned` memory, batches are bound for a device, and some come as a `LaidBatch`.
    If it `is_paced`, one thread takes all batches in order, and each starts just before its turn.
    """

    def __init__(
        self, threads: int, pinned: PinnedBudget | None = None, is_paced: bool = False
    ) -> None:
        self.threads, self.pinned, self.is_paced = threads, pinned, is_paced
        self.pools = Pools(threads)
        self.pool = self.pools.native
        self._kept: dict[Any, Any] = {}
        # The Python threads that decode batches, and how many of them share one.
        self.decoders: tuple[Executor, int] | None = None

    def aside(self) -> "Workbench":
        """The same, for batches that are made out of turn, or copied again on their way."""
        other = copy.copy(self)
        other.pinned, other.is_paced = None, False
        return other

    def keep(self, name: Any, make: Callable[[], T]) -> T:
        """What `make` returns, made once in a pass."""
        if name not in self._kept:
            self._kept[name] = make()
        kept: T = self._kept[name]
        return kept

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return (self.pinned.allocate if self.pinned else pageable)(shape, dtype)

    def share(self, function: Callable[[list[Any]], T], items: list[Any]) -> list[T]:
        """The function's results for stretches of the items, on which idle decoders help."""
        executor, ways = self.decoders or (None, 1)
        if executor is None or (ways := min(ways, len(items) // _FEWEST_TO_SHARE)) < 2:
            return [function(items)]
        edges = [len(items) * way // ways for way in range(ways + 1)]
        stretches = [items[start:stop] for start, stop in itertools.pairwise(edges)]
        return run_shared(executor, [functools.partial(function, each) for each in stretches])

    def close(self) -> None:
        self._kept.clear()
        self.pool.close()
