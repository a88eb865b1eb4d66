"""The plainest unit: a whole record."""

import math
from typing import Any

import numpy as np

from tf2torch.engine.options import ShuffleChoice, default_buffer
from tf2torch.engine.unit_protocols import Spans, Units
from tf2torch.formats.records import PLACE_BYTES
from tf2torch.formats.store import Store
from tf2torch.formats.tfrecord.lots import LOTS_HELD
from tf2torch.order.permutation import Ids, digest_of
from tf2torch.order.plan import LANES, Shuffle
from tf2torch.order.sequences import edges_of
from tf2torch.order.steps import divide_up
from tf2torch.runtime.lazy import lazy

_BLOCK_BYTES = 1 << 20
_FEWEST_BLOCKS = 64
_SEQUENTIAL_BYTES = 4 << 20
_INFLATED_BYTES = 16 << 20  # which several threads share
_DIRECT_LOT = 1 << 14
# With so many runs in a lot, a batch of 256 has 92% of the classes that a permutation gives it, if
# there are 1,000 and the files are sorted by them.
_FEWEST_RUNS = 1500
_FEWEST_RUNS_OF_A_MEMBER = 64  # of a mixture, however small its share
_SHORTEST_RUN = 3
_RUN_BYTES = 32 << 10  # longer ones are read no faster
_LARGEST_LOT_OF_RUNS = 1 << 17
_SMALL_DATA = 128 << 20


class RecordUnits(Units):
    """All records of a store, or those with the rising ids in `chosen`."""

    noun = "records"

    def __init__(self, store: Store, buffer_bytes: int | None, chosen: Ids | None = None) -> None:
        self.store, self._buffer_bytes, self.chosen = store, buffer_bytes, chosen

    def only(self, ids: Ids) -> "RecordUnits":
        """Those of these units with the rising `ids`."""
        chosen = self.chosen if len(ids) == self.size else self.record_ids(ids)
        return RecordUnits(self.store, self._buffer_bytes, chosen)

    def record_ids(self, ids: Ids) -> Ids:
        """The store's ids for these units."""
        return ids if self.chosen is None else self.chosen[ids]

    @lazy
    def size(self) -> int:
        return int(self.piece_edges[-1])

    @lazy
    def piece_edges(self) -> Ids:
        """The id of the first unit in each of the store's pieces, and then `size`."""
        edges = edges_of(self.store.pieces[:, 2])
        return edges if self.chosen is None else np.searchsorted(self.chosen, edges)

    @property
    def unit_bytes(self) -> float:
        return self.store.access.record_size

    @property
    def buffer_bytes(self) -> int:
        return self._buffer_bytes or default_buffer(self.unit_bytes)

    def identity(self) -> dict[str, Any]:
        store = self.store
        subset = {} if self.chosen is None else {"subset": digest_of(self.chosen)}
        files = {"files": len(store.files), "fingerprint": store.fingerprint()}
        return {"records": self.size, **files, **subset}

    def make_shuffle(self, choice: ShuffleChoice) -> Shuffle:
        if not choice:
            return Shuffle()
        if choice == "global" or (choice is True and self.store.access.is_direct):
            return Shuffle("global")
        lot = self._largest_lot()
        if self.store.access.has_streams:
            return Shuffle("block", 0, lot, LANES)
        largest_block = min(lot, self.size) // _FEWEST_BLOCKS
        block = min(math.ceil(_BLOCK_BYTES / self.unit_bytes), largest_block)
        return Shuffle("block", max(1, block), lot)

    def shuffle_of_runs(self, share: float) -> Shuffle | None:
        """What `shuffle=True` means for much data in small records, where one read each is slow."""
        access = self.store.access
        if self.chosen is not None or not access.has_runs:
            return None
        fitting = int(share * self.buffer_bytes / LOTS_HELD / (self.unit_bytes + PLACE_BYTES))
        largest = max(1, min(fitting, int(share * _LARGEST_LOT_OF_RUNS)))
        if self.size * self.unit_bytes < share * max(_SMALL_DATA, self.buffer_bytes):
            return None
        lot = divide_up(self.size, divide_up(self.size, largest))
        runs = max(_FEWEST_RUNS_OF_A_MEMBER, math.ceil(share * _FEWEST_RUNS))
        run = min(lot // runs, int(_RUN_BYTES / self.unit_bytes))
        return Shuffle("runs", run, lot) if run >= _SHORTEST_RUN else None

    def _largest_lot(self) -> int:
        """Half of the buffer is used while the other half is read."""
        return max(1, int(self.buffer_bytes / 2 / (self.unit_bytes + PLACE_BYTES)))

    def clusters(self, shuffle: Shuffle) -> Ids:
        return np.diff(self.piece_edges)

    def lot_size(self, shuffle: Shuffle) -> int:
        if shuffle.mode == "runs":
            return shuffle.lot
        if self.store.access.is_direct:
            return _DIRECT_LOT
        size = _INFLATED_BYTES if self.store.access.has_entries else _SEQUENTIAL_BYTES
        in_order = math.ceil(size / (self.unit_bytes + PLACE_BYTES))
        return min(self._largest_lot(), self.size if shuffle.mode == "global" else in_order) or 1

    def read_budget(self, shuffled: bool) -> int:
        # Local files in order need only enough to keep two of them inflating.
        return self.buffer_bytes // (1 if shuffled or self.store.access.is_remote else 2)

    def spans(self, ids: Ids, salt: int | None) -> Spans:
        return Spans(self.record_ids(ids))
