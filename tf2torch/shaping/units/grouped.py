"""How to shuffle and read units that are made from groups of records."""

import copy
from abc import abstractmethod
from dataclasses import replace

from tf2torch.engine.options import ShuffleChoice
from tf2torch.engine.unit_protocols import Units
from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Draw
from tf2torch.order.shuffle import Shuffle
from tf2torch.runtime.lazy import lazy
from tf2torch.shaping.units.whole_records import RecordUnits

_LOT_BYTES_IN_ORDER = 8 << 20
_FEW_LANES = 8


class GroupedUnits(Units):
    """Ids number the units of all groups in a row. For windows, each record is a group."""

    def __init__(self, records: RecordUnits) -> None:
        self.records = records

    @abstractmethod
    def edges(self) -> Ids:
        """The id of each group's first unit, and then the number of units."""

    def first_groups(self) -> Ids:
        """Of each stretch that streams must give in order, and then the number of groups."""
        return self.records.piece_edges

    @property
    def record_bytes(self) -> float:
        """What a record of a lot takes in memory."""
        return self.records.unit_bytes

    @lazy
    def size(self) -> int:
        return int(self.edges()[-1])

    def with_buffer(self, size: int | None) -> "GroupedUnits":
        other = copy.copy(self)
        other.records = self.records.with_buffer(size)
        return other

    def make_shuffle(self, choice: ShuffleChoice, world: int, share: float = 1.0) -> Shuffle:
        if not choice or choice == "global":
            return Shuffle("global" if choice else "none")
        # Even for local files: a global shuffle reads whole records for each unit.
        access, budget = self.records.store.access, share * self.lot_bytes
        shuffle = Shuffle("block", 0, self._units_in(budget))
        if not access.has_streams:
            return shuffle
        # Each lane adds a record to a lot, of which the lot uses only a part.
        records = max(1, int(budget / self.record_bytes))
        lanes = min(self.records.most_lanes(share), max(records // 4, min(records, _FEW_LANES)))
        return replace(shuffle, lanes=lanes, is_staggered=True, splits_clusters=access.has_entries)

    def cluster_edges(self, shuffle: Shuffle, draw: Draw) -> Ids:
        return self.edges()[self.first_groups()] if shuffle.follows_streams else self.edges()

    def lot_size(self, shuffle: Shuffle, share: float = 1.0) -> int:
        budget = share * self.lot_bytes
        if shuffle.mode == "global":
            return min(max(1, int(budget / self.record_bytes)), self._units_in(budget))
        return self._units_in(min(budget, _LOT_BYTES_IN_ORDER))

    def buffer_share(self, shuffle: Shuffle) -> float:
        return shuffle.lot / self._units_in(self.lot_bytes)

    def all_records(self, most_bytes: float) -> Ids | None:
        return self.records.all_records(most_bytes)

    def _units_in(self, size: float) -> int:
        """How many units the records in `size` bytes have."""
        records = max(1, int(size / self.record_bytes))
        return max(1, records * self.size // max(1, self.records.size))

    @property
    def lot_bytes(self) -> int:
        # One lot is used while the next is parsed, and maybe a third is read.
        return self.records.buffer_bytes // (2 if self.records.store.access.is_direct else 3)

    def read_budget(self, shuffled: bool) -> int:
        return self.records.buffer_bytes * 2 // 3
