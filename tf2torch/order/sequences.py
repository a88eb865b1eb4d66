"""Long sequences of ids that are computed where they are looked at."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tf2torch.order.permutation import Ids, Permutation, derive_key


class Sequence(Protocol):
    """One that is made of whole files or episodes also has `edges`: the position of each."""

    size: int

    def take(self, positions: Ids) -> Ids: ...


def edges_of(lengths: NDArray[np.integer[Any]]) -> Ids:
    """[2, 3] -> [0, 2, 5]"""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def group_of(edges: Ids, positions: Ids) -> Ids:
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
        return positions + self._shifts[group_of(self.edges, positions)]


class ShuffledBlocks:
    """Equal blocks in a shuffled order. The ids are rotated, so blocks differ with the key."""

    def __init__(self, size: int, block: int, key: int) -> None:
        self.size = size
        self._block = block
        self._order = Permutation(size // block, key)
        self._rotation = derive_key(key, "rotation") % max(size, 1)

    def take(self, positions: Ids) -> Ids:
        blocks, within = np.divmod(positions, self._block)
        whole = blocks < self._order.size
        blocks[whole] = self._order.take(blocks[whole])
        ids: Ids = (blocks * self._block + within + self._rotation) % self.size
        return ids


def shuffled_groups(lengths: Ids, key: int) -> Runs:
    """Groups of any lengths (files, episodes) in a shuffled order, each one whole."""
    order = Permutation(len(lengths), key).take(np.arange(len(lengths)))
    return Runs(edges_of(lengths)[order], lengths[order])
