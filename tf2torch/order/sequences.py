"""Long sequences of ids that are computed where they are looked at."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tf2torch.native import _core
from tf2torch.order.permutation import Ids, Permutation, derive_salt, permutation_salts
from tf2torch.order.steps import divide_up, share_edges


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


def shuffled_clusters(lengths: Ids, salt: int) -> Runs:
    """Clusters of any lengths (files, episodes) in a shuffled order, each one whole."""
    order = Permutation(len(lengths), salt).take(np.arange(len(lengths)))
    return Runs(edges_of(lengths)[order], lengths[order])
