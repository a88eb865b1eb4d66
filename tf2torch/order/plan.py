"""An epoch's order, each rank's stretch of it, and what is left when the ranks change.

An epoch starts as one sequence of all ids. Each rank owns a contiguous stretch, which block
shuffling mixes further, a *lot* at a time: the ids that are read into memory together. After a
resize, the ids that no rank consumed form a new sequence, in their first order, which is divided
the same way.
"""

import bisect
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tf2torch.order.permutation import Ids, Permutation, derive_salt
from tf2torch.order.quotas import Quotas
from tf2torch.order.sequences import (
    Identity,
    MixedRuns,
    Rotated,
    Runs,
    Sequence,
    ShuffledBlocks,
    ShuffledClusters,
    edges_of,
    owner_of,
    ranges,
)
from tf2torch.order.shuffle import Shuffle
from tf2torch.order.steps import divide_up, share_edges

_RAMP = 4  # a stretch's first lots are 1/16, 1/16, 1/8, 1/4 and 1/2 of a whole one
_FEWEST_LANES_TO_RAMP = 32  # with fewer, a small lot would mix badly


class Draw(NamedTuple):
    """Decides what each id stands for in one epoch, or in one round of a mixture's member."""

    seed: int
    epoch: int
    is_shuffled: bool

    @property
    def salt(self) -> int:
        """For which copies and anchors are drawn."""
        return derive_salt("draw", self.seed, self.epoch)

    @property
    def layout(self) -> int | None:
        """Shuffles how records are combined into units. None leaves them in their order."""
        return derive_salt("layout", self.seed, self.epoch) if self.is_shuffled else None


@dataclass(frozen=True)
class Plan:
    sequence: Sequence
    shuffle: Shuffle
    salt: int
    clusters: int

    @classmethod
    def of_epoch(cls, edges: Ids, shuffle: Shuffle, seed: int, epoch: int) -> "Plan":
        """`edges` has the first id of each file or episode, and then the number of ids."""
        size, salt = int(edges[-1]), derive_salt(seed, epoch)
        sequence: Sequence
        if shuffle.mode == "none":
            sequence = Identity(size)
        elif shuffle.mode == "global":
            sequence = Permutation(size, salt)
        elif shuffle.mode == "runs":
            sequence = MixedRuns(size, shuffle.block, shuffle.lot, salt)
        elif shuffle.block:
            sequence = ShuffledBlocks(size, shuffle.block, salt)
        elif shuffle.splits_clusters:
            sequence = Rotated(ShuffledClusters(edges, salt), salt)
        else:
            sequence = ShuffledClusters(edges, salt)
        return cls(sequence, shuffle, salt, len(edges) - 1)

    @property
    def size(self) -> int:
        return self.sequence.size

    def after(self, consumed: Ids) -> "Plan":
        """The plan for what is left once rank r of len(consumed) has taken consumed[r] ids."""
        rest = _Remainder(self, consumed)
        return Plan(rest, self.shuffle, derive_salt(self.salt, "resized"), self.clusters)


class Stretch:
    """One rank's ids, in the order that it yields them."""

    def __init__(self, plan: Plan, rank: int, world: int) -> None:
        self._plan = plan
        self._salt = derive_salt(plan.salt, "rank", rank, world)
        self._start, stop = map(int, share_edges(plan.size, world)[rank : rank + 2])
        self.size = stop - self._start
        shuffle, lanes = plan.shuffle, plan.shuffle.lanes
        if not shuffle.splits_clusters:
            lanes = max(1, min(lanes, divide_up(plan.clusters, world)))
        cuts = self._start + share_edges(self.size, lanes)
        if lanes > 1 and (edges := getattr(plan.sequence, "edges", None)) is not None:
            # It costs more to start inside a compressed file than at its start.
            snapped = np.maximum(edges[owner_of(edges, cuts[1:-1])], self._start)
            is_far = shuffle.splits_clusters & (snapped <= cuts[:-2])
            cuts[1:-1] = np.where(is_far, cuts[1:-1], snapped)
        self._lane_starts, self._lane_sizes = cuts[:-1], np.diff(cuts)

        # The lanes advance evenly over so many ticks, of which a whole lot takes 2 ** ramp.
        self._ramp = _RAMP if shuffle.ramps and lanes >= _FEWEST_LANES_TO_RAMP else 0
        ticks = divide_up(self.size << self._ramp, shuffle.lot) if shuffle.mode == "block" else 0
        self._ticks = ticks
        self._lot_count = bisect.bisect_left(range(ticks + 1), ticks, key=self._ticks_before)
        is_staggered = shuffle.is_staggered and self.size
        self._quotas = Quotas(self._lane_sizes.tolist()) if is_staggered else None

    def lots(self, start: int, lot_size: int) -> Iterator[Ids]:
        """The ids from the `start`th on, a lot at a time. A shuffle with lots sets their size."""
        sequence, take = self._plan.sequence, self._plan.sequence.take
        if not self._lot_count:
            at, stop = self._start + start, self._start + self.size
            while at < stop:
                if isinstance(sequence, MixedRuns):
                    ids = sequence.rest_of_lot(at, stop)
                else:
                    ids = take(np.arange(at, min(at + lot_size, stop)))
                at += len(ids)
                yield ids
            return
        for lot in range(self._lot_of(start), self._lot_count):
            positions = self._positions(lot)[max(0, start - self._first_of(lot)) :]
            if len(positions):
                yield take(positions)

    def unseen(self, consumed: int) -> Runs:
        """The plan's positions that are left after `consumed` ids, in rising order."""
        if not self._lot_count:
            return Runs(np.array([self._start + consumed]), np.array([self.size - consumed]))
        lot = self._lot_of(consumed)
        loose = self._positions(lot)[consumed - self._first_of(lot) :]
        read = self._read_by(lot + 1)
        starts = np.concatenate([loose, self._lane_starts + read])
        lengths = np.concatenate([np.ones_like(loose), self._lane_sizes - read])
        order = np.argsort(starts, kind="stable")
        return Runs(starts[order], lengths[order])

    def _read_by(self, lot: int) -> Ids:
        """How far into each lane the lots before `lot` reach."""
        ticks = self._ticks_before(lot)
        if self._quotas:
            return np.array(self._quotas.counts(self.size * ticks // self._ticks))
        return np.array([size * ticks // self._ticks for size in self._lane_sizes.tolist()])

    def _ticks_before(self, lot: int) -> int:
        ramp = self._ramp
        return min((lot - ramp) << ramp if lot > ramp else (1 << lot) // 2, self._ticks)

    def _first_of(self, lot: int) -> int:
        return int(self._read_by(lot).sum())

    def _lot_of(self, index: int) -> int:
        return bisect.bisect_right(range(self._lot_count), index, key=self._first_of) - 1

    def _positions(self, lot: int) -> Ids:
        read = self._read_by(lot)
        rising = ranges(self._lane_starts + read, self._read_by(lot + 1) - read)
        return Permutation(len(rising), derive_salt(self._salt, lot)).shuffled(rising)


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
        ranks = owner_of(self._edges, positions)
        earlier = np.empty_like(positions)
        for rank in np.unique(ranks).tolist():
            selected = ranks == rank
            earlier[selected] = self._unseen(rank).take(positions[selected] - self._edges[rank])
        return self._parent.take(earlier)
