"""An epoch's order, each rank's stretch of it, and what is left when the ranks change.

An epoch starts as one sequence of all ids. Each rank owns a contiguous stretch, which block
shuffling mixes further, a window at a time. After a resize, the ids that no rank consumed form
a new sequence, in their first order, which is divided the same way.
"""

import bisect
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tf2torch.order.permutation import Ids, Permutation, derive_key
from tf2torch.order.sequences import (
    Identity,
    Runs,
    Sequence,
    ShuffledBlocks,
    edges_of,
    group_of,
    shuffled_groups,
)
from tf2torch.order.steps import share_edges


@dataclass(frozen=True)
class Shuffle:
    """The last three apply to mode "block", and count ids."""

    mode: Literal["none", "global", "block"] = "none"
    block: int = 0  # 0: the blocks are the data's own groups, such as files
    window: int = 0
    lanes: int = 1  # how many groups are read side by side into one window


@dataclass(frozen=True)
class Plan:
    sequence: Sequence
    shuffle: Shuffle
    key: int
    groups: int

    @classmethod
    def of_epoch(cls, groups: Ids, shuffle: Shuffle, seed: int, epoch: int) -> "Plan":
        """`groups` holds the number of ids in each file or episode."""
        size, key = int(groups.sum()), derive_key(seed, epoch)
        sequence: Sequence
        if shuffle.mode == "none":
            sequence = Identity(size)
        elif shuffle.mode == "global":
            sequence = Permutation(size, key)
        elif shuffle.block:
            sequence = ShuffledBlocks(size, shuffle.block, key)
        else:
            sequence = shuffled_groups(groups, key)
        return cls(sequence, shuffle, key, len(groups))

    @property
    def size(self) -> int:
        return self.sequence.size

    def after(self, consumed: Ids) -> "Plan":
        """The plan for what is left once rank r of len(consumed) has taken consumed[r] ids."""
        rest = _Remainder(self, consumed)
        return Plan(rest, self.shuffle, derive_key(self.key, "resized"), self.groups)


class Stretch:
    """One rank's ids, in the order that it yields them."""

    def __init__(self, plan: Plan, rank: int, world: int) -> None:
        self._plan = plan
        self._key = derive_key(plan.key, "rank", rank, world)
        self._start, stop = map(int, share_edges(plan.size, world)[rank : rank + 2])
        self.size = stop - self._start
        self._windows = -(-self.size // plan.shuffle.window) if plan.shuffle.mode == "block" else 0
        lanes = max(1, min(plan.shuffle.lanes, -(-plan.groups // world)))
        cuts = self._start + share_edges(self.size, lanes)
        if lanes > 1 and isinstance(plan.sequence, Runs):
            # A lane that starts inside a compressed file has to inflate all that comes before.
            edges = plan.sequence.edges
            cuts[1:-1] = np.maximum(edges[group_of(edges, cuts[1:-1])], self._start)
        self._lane_starts, self._lane_sizes = cuts[:-1], np.diff(cuts)

    def pools(self, start: int, chunk: int) -> Iterator[Ids]:
        """The ids from the `start`th on: a shuffle window, or else `chunk` ids, at a time."""
        take = self._plan.sequence.take
        if not self._windows:
            for at in range(self._start + start, self._start + self.size, chunk):
                yield take(np.arange(at, min(at + chunk, self._start + self.size)))
            return
        for window in range(self._window_of(start), self._windows):
            positions = self._positions(window)[max(0, start - self._first_of(window)) :]
            if len(positions):
                yield take(positions)

    def unseen(self, consumed: int) -> Runs:
        """The plan's positions that are left after `consumed` ids, in rising order."""
        if not self._windows:
            return Runs(np.array([self._start + consumed]), np.array([self.size - consumed]))
        window = self._window_of(consumed)
        loose = self._positions(window)[consumed - self._first_of(window) :]
        read = self._read_by(window + 1)
        starts = np.concatenate([loose, self._lane_starts + read])
        lengths = np.concatenate([np.ones_like(loose), self._lane_sizes - read])
        order = np.argsort(starts, kind="stable")
        return Runs(starts[order], lengths[order])

    def _read_by(self, window: int) -> Ids:
        """How far into each lane the windows before `window` reach."""
        return np.array([size * window // self._windows for size in self._lane_sizes.tolist()])

    def _first_of(self, window: int) -> int:
        return int(self._read_by(window).sum())

    def _window_of(self, index: int) -> int:
        return bisect.bisect_right(range(self._windows), index, key=self._first_of) - 1

    def _positions(self, window: int) -> Ids:
        read = self._read_by(window)
        runs = Runs(self._lane_starts + read, self._read_by(window + 1) - read)
        order = Permutation(runs.size, derive_key(self._key, window))
        return runs.take(np.arange(runs.size))[order.take(np.arange(runs.size))]


class _Remainder:
    """Works out an old rank's unseen ids only if they are asked for."""

    def __init__(self, plan: Plan, consumed: Ids) -> None:
        world = len(consumed)
        self._parent = plan.sequence
        self._edges = edges_of(np.diff(share_edges(plan.size, world)) - consumed)
        self.size = int(self._edges[-1])
        self._unseen = functools.lru_cache(16)(
            lambda rank: Stretch(plan, rank, world).unseen(int(consumed[rank]))
        )

    def take(self, positions: Ids) -> Ids:
        ranks = group_of(self._edges, positions)
        earlier = np.empty_like(positions)
        for rank in np.unique(ranks).tolist():
            chosen = ranks == rank
            earlier[chosen] = self._unseen(rank).take(positions[chosen] - self._edges[rank])
        return self._parent.take(earlier)
