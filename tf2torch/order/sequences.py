"""Long sequences of ids that are computed where they are looked at."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tf2torch.native import _core
from tf2torch.order.permutation import Ids, Permutation, derive_salt, permutation_salts
from tf2torch.order.steps import divide_up, share_edges
from tf2torch.runtime.lazy import lazy

_STRETCH, _CHUNK = 1 << 10, 1 << 18


class Sequence(Protocol):
    """One that is made of whole files or episodes also has `edges`: the position of each."""

    size: int

    def take(self, positions: Ids) -> Ids: ...


def edges_of(lengths: NDArray[np.integer[Any]]) -> Ids:
    """[2, 3] -> [0, 2, 5]"""
    edges = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=edges[1:])
    return edges


def owner_of(edges: Ids, positions: Ids) -> Ids:
    return np.searchsorted(edges, positions, side="right") - 1


def ranges(starts: Ids, lengths: Ids) -> Ids:
    """[10, 20], [2, 3] -> [10, 11, 20, 21, 22]"""
    edges = edges_of(lengths)
    numbers: Ids = np.arange(edges[-1]) + (starts - edges[:-1]).repeat(lengths)
    return numbers


def chunks(size: int) -> Iterator[Ids]:
    """`np.arange(size)` in parts, so that what is computed from each takes little memory."""
    return (np.arange(at, min(at + _CHUNK, size)) for at in range(0, size, _CHUNK))


class Identity:
    def __init__(self, size: int) -> None:
        self.size = size

    def take(self, positions: Ids) -> Ids:
        return positions


class Runs:
    """Ranges, one after another."""

    def __init__(self, starts: Ids, lengths: Ids) -> None:
        self.edges = edges_of(lengths)
        self.size = int(self.edges[-1])
        self._shifts = starts - self.edges[:-1]

    def take(self, positions: Ids) -> Ids:
        return positions + self._shifts[owner_of(self.edges, positions)]


class ShuffledBlocks:
    """Equal blocks in a shuffled order. The ids are rotated, so blocks differ with the salt."""

    def __init__(self, size: int, block: int, salt: int) -> None:
        self.size = size
        rotation = derive_salt(salt, "rotation") % max(size, 1)
        salts = permutation_salts(size // block, salt)
        self.native = _core.ShuffledBlocks(size, block, rotation, salts)

    def take(self, positions: Ids) -> Ids:
        self.native.take(positions, ids := np.empty(len(positions), np.int64))
        return ids


class MixedRuns:
    """Shuffled blocks, cut into even lots of at most `lot` ids, each of which is then shuffled.

    Unlike a block shuffle's, these lots do not depend on the ranks. So a rank whose share is less
    than a lot still draws on a whole lot's blocks.
    """

    def __init__(self, size: int, block: int, lot: int, salt: int) -> None:
        self.size, self._salt = size, salt
        self._blocks = ShuffledBlocks(size, block, salt)
        self._lots = share_edges(size, max(1, divide_up(size, lot)))

    def take(self, positions: Ids) -> Ids:
        if not len(positions):
            return positions
        first, last = owner_of(self._lots, np.array([positions.min(), positions.max()]))
        if first == last:
            return self._blocks.take(self._mixed(int(first), positions))
        lots, mixed = owner_of(self._lots, positions), np.empty_like(positions)
        for lot in np.unique(lots).tolist():
            mixed[lots == lot] = self._mixed(lot, positions[lots == lot])
        return self._blocks.take(mixed)

    def rest_of_lot(self, position: int, limit: int) -> Ids:
        """The ids from `position` to the end of its lot, or to `limit` if that comes first."""
        lot = int(self._lots.searchsorted(position, side="right")) - 1
        start, stop, order = self._lot(lot)
        ids = np.empty(min(stop, limit) - position, np.int64)
        self._blocks.native.mix(start, order.native, position - start, ids)
        return ids

    def _mixed(self, lot: int, positions: Ids) -> Ids:
        start, _, order = self._lot(lot)
        mixed: Ids = start + order.take(positions - start)
        return mixed

    def _lot(self, number: int) -> tuple[int, int, Permutation]:
        start, stop = self._lots[number : number + 2].tolist()
        return start, stop, Permutation(stop - start, derive_salt(self._salt, "lot", number))


class ShuffledClusters:
    """Clusters of any lengths (files, episodes) in a shuffled order, each one whole.

    There may be millions, so only the position of every `_STRETCH`th is kept.
    """

    def __init__(self, cluster_edges: Ids, salt: int) -> None:
        self._cluster_edges, self.size = cluster_edges, int(cluster_edges[-1])
        self._order = Permutation(len(cluster_edges) - 1, salt)

    def _in_order(self, places: Ids) -> tuple[Ids, Ids]:
        """The first id and the length of the clusters at these places."""
        clusters = self._order.take(places)
        starts = self._cluster_edges[clusters]
        return starts, self._cluster_edges[clusters + 1] - starts

    @lazy
    def _stretch_edges(self) -> Ids:
        sums = [np.zeros(0, np.int64)]
        for places in chunks(self._order.size):
            lengths = self._in_order(places)[1]
            sums.append(np.add.reduceat(lengths, np.arange(0, len(lengths), _STRETCH)))
        return edges_of(np.concatenate(sums))

    @lazy
    def edges(self) -> Ids:
        return edges_of(self._in_order(np.arange(self._order.size))[1])

    def take(self, positions: Ids) -> Ids:
        edges = self._stretch_edges
        owners = owner_of(edges, positions)
        is_used = np.bincount(owners, minlength=len(edges) - 1) > 0
        firsts = np.flatnonzero(is_used) * _STRETCH
        used = Runs(
            *self._in_order(ranges(firsts, np.minimum(self._order.size - firsts, _STRETCH)))
        )
        return used.take(positions - edges_of(np.diff(edges) * ~is_used)[owners])


class Rotated:
    """Whole clusters, of which the first is entered at a random place, and ended last."""

    def __init__(self, clusters: ShuffledClusters, salt: int) -> None:
        self._clusters, self.size = clusters, clusters.size
        first = clusters.edges[clusters.edges > 0][:1].sum()
        self._shift = derive_salt(salt, "rotation") % max(int(first), 1)
        self.edges = np.append(np.maximum(clusters.edges - self._shift, 0), self.size)

    def take(self, positions: Ids) -> Ids:
        return self._clusters.take((positions + self._shift) % max(self.size, 1))


class Interleaved:
    """*Bands* of ranges, one after another. A band gives an id of each of its ranges in turn."""

    def __init__(self, bands: list[tuple[Ids, Ids]]) -> None:
        """Each band has its ranges' starts and lengths."""
        orders = [np.argsort(-lengths, kind="stable") for _, lengths in bands]
        self._starts = np.concatenate([b[0][o] for b, o in zip(bands, orders, strict=True)])
        falling = [lengths[order] for (_, lengths), order in zip(bands, orders, strict=True)]
        # A band has a phase for each of its ranges, which lasts until the shortest one left ends.
        counts = np.array([len(lengths) for lengths in falling], np.int64)
        self._longest = edges_of(counts)[:-1].repeat(counts)  # by its number among all ranges
        self._left = np.concatenate([np.arange(count, 0, -1) for count in counts.tolist()])
        self._turns_before = np.concatenate([np.append(0, each[:0:-1]) for each in falling])
        turns = np.concatenate([each[::-1] for each in falling]) - self._turns_before
        self._phase_edges = edges_of(turns * self._left)
        self.edges = self._phase_edges[edges_of(counts)]
        self.size = int(self.edges[-1])

    def take(self, positions: Ids) -> Ids:
        phases = owner_of(self._phase_edges, positions)
        turns, seats = np.divmod(positions - self._phase_edges[phases], self._left[phases])
        ids: Ids = self._starts[self._longest[phases] + seats] + self._turns_before[phases] + turns
        return ids
