"""Divides measured records into groups of neighbours, within which packs and buckets are formed.

Groups depend on the lengths alone, so they are the same in every epoch and on every machine.
"""

import numpy as np
from numpy.typing import NDArray

from tf2torch.native import _core
from tf2torch.order.permutation import Ids, derive_salt

Lengths = NDArray[np.uint32]

_CHUNK = 1 << 20  # records summed at a time, which saves 8 bytes a record


class Groups:
    """A new group begins with the first record that starts at or after each multiple of `tokens`.

    Group g has records `record_edges[g]:record_edges[g + 1]`, and likewise for `token_edges`.
    """

    def __init__(self, lengths: Lengths, tokens: int) -> None:
        self.lengths = lengths
        records, starts = [], []
        total, last_cell = 0, -1
        for at in range(0, len(lengths), _CHUNK):
            chunk = lengths[at : at + _CHUNK]
            ends = total + np.cumsum(chunk, dtype=np.int64)
            begins = ends - chunk
            cells = begins // tokens
            firsts = np.flatnonzero(np.diff(cells, prepend=last_cell))
            records.append(at + firsts)
            starts.append(begins[firsts])
            total, last_cell = int(ends[-1]), int(cells[-1])
        self.record_edges: Ids = np.concatenate([*records, [len(lengths)]])
        self.token_edges: Ids = np.concatenate([*starts, [total]])

    def __len__(self) -> int:
        return len(self.record_edges) - 1

    def members(self, group: int, salt: int | None) -> Ids:
        """The group's records: shuffled by `salt`, or in the files' order if that is None."""
        start, stop = self.record_edges[group : group + 2].tolist()
        if salt is None:
            return np.arange(start, stop)
        _core.order_by_noise(derive_salt(salt, group), order := np.empty(stop - start, np.int64))
        order += start
        return order
