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
from tf2torch.order.plan import Draw
from tf2torch.order.sequences import edges_of
from tf2torch.order.shuffle import Shuffle
from tf2torch.order.steps import divide_up
from tf2torch.runtime.lazy import lazy
from tf2torch.storage.data_file import DataFile

_BLOCK_BYTES = 2 << 20
# On files sorted into 100 classes, 64 lanes give a batch of 256 about 60, and a permutation 92.
_LANES, _FEW_LANES, _FEWEST_LANES = 64, 8, 2
_SEQUENTIAL_BYTES = 4 << 20
_LONG_DOWNLOAD = 8 << 20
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
        self.store, self.given_buffer, self.chosen = store, buffer_bytes, chosen

    def only(self, ids: Ids) -> "RecordUnits":
        """Those of these units with the rising `ids`."""
        chosen = self.chosen if len(ids) == self.size else self.record_ids(ids)
        return RecordUnits(self.store, self.given_buffer, chosen)

    def with_buffer(self, size: int | None) -> "RecordUnits":
        return RecordUnits(self.store, size, self.chosen)

    def record_ids(self, ids: Ids) -> Ids:
        """The store's ids for these units."""
        return ids if self.chosen is None else self.chosen[ids]

    @lazy
    def size(self) -> int:
        return int(self.piece_edges[-1])

    @lazy
    def store_edges(self) -> Ids:
        """The store's id for the first record in each of its pieces, and then their number."""
        return edges_of(self.store.pieces[:, 2])

    @lazy
    def piece_edges(self) -> Ids:
        """The id of the first unit in each of the store's pieces, and then `size`."""
        edges = self.store_edges
        return edges if self.chosen is None else np.searchsorted(self.chosen, edges)

    def ids_in(self, piece: int) -> range:
        return range(*self.piece_edges[piece : piece + 2].tolist())

    def chosen_in(self, piece: int) -> Ids | None:
        """Which of the piece's records they are, counted from its start."""
        if self.chosen is None:
            return None
        within: Ids = self.chosen[slice(*self.piece_edges[piece : piece + 2])]
        return within - int(self.store_edges[piece])

    def file_of(self, piece: int) -> DataFile:
        return self.store.files[self.store.pieces.item(piece, 0)]

    @property
    def unit_bytes(self) -> float:
        return self.store.access.record_size

    @property
    def buffer_bytes(self) -> int:
        return self.given_buffer or default_buffer(self.unit_bytes)

    def identity(self) -> dict[str, Any]:
        store = self.store
        subset = {} if self.chosen is None else {"subset": digest_of(self.chosen)}
        files = {"files": len(store.files), "fingerprint": store.fingerprint()}
        return {"records": self.size, **files, **subset}

    def make_shuffle(self, choice: ShuffleChoice, world: int, share: float = 1.0) -> Shuffle:
        access = self.store.access
        if not choice:
            return Shuffle()
        if choice == "global" or (choice is True and access.is_direct):
            return (choice is True and self._shuffle_of_runs(share)) or Shuffle("global")
        lot, lanes = self._largest_lot(share), self.most_lanes(share)
        ramps = access.is_remote and lot * self.unit_bytes > _LONG_DOWNLOAD
        if access.has_streams:
            return Shuffle("block", 0, lot, lanes, True, access.has_entries, ramps)
        # A lane reads half a block for each lot.
        largest_block = min(2 * lot, self.size // 2) // lanes
        block = max(1, min(math.ceil(_BLOCK_BYTES / self.unit_bytes), largest_block))
        return Shuffle("block", block, lot, lanes, True, True, ramps)

    def most_lanes(self, share: float) -> int:
        """From how many places to read side by side, so that a batch has records from all."""
        access = self.store.access
        most = _FEW_LANES if access.has_streams and not access.has_light_streams else _LANES
        return max(_FEWEST_LANES, math.ceil(share * most))

    def _shuffle_of_runs(self, share: float) -> Shuffle | None:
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

    def _largest_lot(self, share: float) -> int:
        """Half of the buffer is used while the other half is read."""
        return max(1, int(share * self.buffer_bytes / 2 / (self.unit_bytes + PLACE_BYTES)))

    def buffer_share(self, shuffle: Shuffle) -> float:
        return shuffle.lot / self._largest_lot(1.0)

    def all_records(self, most_bytes: float) -> Ids | None:
        fits = self.size * (self.unit_bytes + PLACE_BYTES) <= most_bytes
        return self.record_ids(np.arange(self.size)) if fits else None

    def cluster_edges(self, shuffle: Shuffle, draw: Draw) -> Ids:
        return self.piece_edges

    def lot_size(self, shuffle: Shuffle, share: float = 1.0) -> int:
        if shuffle.mode == "runs":
            return shuffle.lot
        if self.store.access.is_direct:
            return _DIRECT_LOT
        size = _INFLATED_BYTES if self.store.access.has_entries else _SEQUENTIAL_BYTES
        in_order = math.ceil(size / (self.unit_bytes + PLACE_BYTES))
        wanted = self.size if shuffle.mode == "global" else in_order
        return min(self._largest_lot(share), wanted) or 1

    def read_budget(self, shuffled: bool) -> int:
        # Local files in order need only enough to keep two of them inflating.
        return self.buffer_bytes // (1 if shuffled or self.store.access.is_remote else 2)

    def spans(self, ids: Ids, draw: Draw) -> Spans:
        return Spans(self.record_ids(ids))
