"""Divides measured records into groups, within which packs and buckets are formed.

The records are first put in a fixed order, the *deal*, and a group is a stretch of that. So groups
are the same in every epoch and on every machine.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.native import _core
from tf2torch.order.permutation import Ids, Permutation, derive_salt
from tf2torch.order.sequences import Identity, Interleaved, Sequence, ShuffledBlocks, ranges
from tf2torch.order.shuffle import Grouping

Lengths = NDArray[np.uint32]

_CHUNK = 1 << 20  # records summed at a time, which saves 8 bytes a record
_DEAL_SALT = derive_salt("deal")


def deal(piece_edges: Ids, grouping: Grouping) -> Sequence:
    """The records' ids, in the order in which they are dealt."""
    size, sizes = int(piece_edges[-1]), np.diff(piece_edges)
    if not size or not grouping.deals:
        return Identity(size)
    if grouping.run:
        return ShuffledBlocks(size, grouping.run, _DEAL_SALT)
    filled = np.flatnonzero(sizes)
    pieces = Permutation(len(filled), _DEAL_SALT).shuffled(filled)
    bands = []
    for band in np.array_split(pieces, _nearest(len(pieces), grouping.band)):
        # Each file is cut into its share of the band's lanes.
        parts = _nearest(grouping.lanes * sizes[band], sizes[band].sum())
        owners, nths, ways = band.repeat(parts), ranges(0 * parts, parts), parts.repeat(parts)
        starts, stops = (sizes[owners] * (nths + end) // ways for end in (0, 1))
        bands.append((piece_edges[owners] + starts, stops - starts))
    return Interleaved(bands)


def _nearest(dividend: Any, divisor: Any) -> Any:
    """The quotient, rounded, but at least 1."""
    return np.maximum(1, (2 * dividend // divisor + 1) // 2)


class Groups:
    """A new group begins with the first record that starts at or after each multiple of `tokens`,
    and with each of the `breaks`.

    `lengths` are in the order of the deal, whose places stand for the records from here on.
    Group g has records `record_edges[g]:record_edges[g + 1]`, and likewise for `token_edges`.
    """

    def __init__(self, lengths: Lengths, tokens: int, breaks: Ids | None = None) -> None:
        self.lengths = lengths
        records, starts = [], []
        total, last_cell = 0, -1
        for at in range(0, len(lengths), _CHUNK):
            chunk = lengths[at : at + _CHUNK]
            ends = total + np.cumsum(chunk, dtype=np.int64)
            begins = ends - chunk
            cells = begins // tokens
            firsts = np.flatnonzero(np.diff(cells, prepend=last_cell))
            if breaks is not None:
                firsts = np.union1d(
                    firsts, breaks[(at <= breaks) & (breaks < at + len(chunk))] - at
                )
            records.append(at + firsts)
            starts.append(begins[firsts])
            total, last_cell = int(ends[-1]), int(cells[-1])
        self.record_edges: Ids = np.concatenate([*records, [len(lengths)]])
        self.token_edges: Ids = np.concatenate([*starts, [total]])

    def __len__(self) -> int:
        return len(self.record_edges) - 1

    def members(self, group: int, salt: int | None) -> Ids:
        """The group's records: shuffled by `salt`, or as they were dealt if that is None."""
        start, stop = self.record_edges[group : group + 2].tolist()
        if salt is None:
            return np.arange(start, stop)
        _core.order_by_noise(derive_salt(salt, group), order := np.empty(stop - start, np.int64))
        order += start
        return order
