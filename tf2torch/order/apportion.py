"""Gives each record a whole number of units, where its count may have a fraction.

The records lie on a line, each as long as its count, and the units are points on it that are one
apart. So a record gets its count rounded down or up, on average exactly its count, and the total is
always the same. A salt shifts the points. It also rotates the records within each block, or those
at an even distance would always come together.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.order.permutation import Ids, derive_salt, scramble
from tf2torch.order.sequences import chunks, owner_of

_BITS = 26  # of a place on the line, for its fraction
_ONE = 1 << _BITS
_BLOCK = 32

MOST_UNITS = 1 << 36


class Apportion:
    """Ids follow the records' order. The counts' sum must be below `MOST_UNITS`."""

    def __init__(self, counts: NDArray[Any]) -> None:
        self._line = line = np.zeros(1 + len(counts) + -len(counts) % _BLOCK, np.int64)
        lengths, parts, partial = line[1:], 0, 0
        for ids in chunks(len(counts)):
            lengths[ids] = np.round(counts[ids].astype(np.float64) * _ONE)
            fractions = lengths[ids] % _ONE
            parts += int(fractions.sum())
            partial += int(np.count_nonzero(fractions))
        self._has_fractions = bool(partial)
        if missing := round(parts / _ONE) * _ONE - parts:
            _spread(lengths, missing, parts if missing < 0 else partial * _ONE - parts)
        np.cumsum(line, out=line)
        self.size = int(line[-1]) >> _BITS
        self._block_edges = line[::_BLOCK].copy()

    def locate(self, ids: Ids, salt: int) -> tuple[Ids, Ids]:
        """Each unit's record, and which of that record's units it is."""
        shift = self._shift(salt)
        points = (ids << _BITS) + shift
        blocks = owner_of(self._block_edges, points)
        if self._has_fractions:
            start, stop, turn = self._rotations(blocks, salt)
            first, wrap, end = (_before(x, shift) for x in (start, stop - turn, stop))
            # The points that the rotation takes past the block's end come first in it.
            ids = ids + wrap - first
            points = np.where(
                ids < end, (ids << _BITS) - stop + start, (ids - end + first) << _BITS
            )
            points += shift + turn
        records, step = blocks * _BLOCK, _BLOCK
        while step := step // 2:
            records += step * (self._line[records + step] <= points)
        return records, (points - self._line[records]) >> _BITS

    def firsts(self, records: Ids, salt: int) -> Ids:
        """The id at which each record's units begin. For one past the last, that is `size`."""
        blocks = np.minimum(records // _BLOCK, len(self._block_edges) - 2)
        (start, stop, turn), shift = self._rotations(blocks, salt), self._shift(salt)
        unturned = self._line[records] - turn
        wrapped = _before(np.minimum(unturned + stop - start, stop), shift)
        wrapped -= _before(stop - turn, shift)
        return wrapped + _before(np.maximum(unturned, start), shift)

    def _shift(self, salt: int) -> int:
        return derive_salt(salt, "shift") % _ONE

    def _rotations(self, blocks: Ids, salt: int) -> tuple[Ids, Ids, Ids]:
        """Where each block starts and stops, and by how much it is rotated: by whole records."""
        start, stop = self._block_edges[blocks], self._block_edges[blocks + 1]
        firsts = blocks * _BLOCK + (scramble(salt, blocks) & (_BLOCK - 1))
        return start, stop, self._line[firsts] - start


def _before(places: Ids, shift: int) -> Ids:
    """How many points lie before each place."""
    return (places - shift + _ONE - 1) >> _BITS


def _spread(lengths: Ids, missing: int, room: int) -> None:
    """Makes the sum whole, by moving each fraction in proportion to its room to move that way."""
    seen = moved = 0
    for ids in chunks(len(lengths)):
        rooms = (lengths[ids] if missing < 0 else -lengths[ids]) % _ONE
        reached = seen + rooms.cumsum()
        moves = np.round(reached / room * missing).astype(np.int64)
        lengths[ids] += np.diff(moves, prepend=moved)
        seen, moved = int(reached[-1]), int(moves[-1])
