"""How to shuffle and read units that are made from groups of neighbouring records."""

from abc import abstractmethod

import numpy as np

from tf2torch.engine.options import ShuffleChoice
from tf2torch.engine.unit_protocols import Units
from tf2torch.order.groups import Groups
from tf2torch.order.permutation import Ids
from tf2torch.order.plan import LANES, Shuffle
from tf2torch.order.sequences import ranges
from tf2torch.runtime.lazy import lazy
from tf2torch.shaping.units.whole_records import RecordUnits

_LOT_BYTES_IN_ORDER = 8 << 20


class GroupedUnits(Units):
    """Ids number the units of all groups in a row. For windows, each record is a group."""

    def __init__(self, records: RecordUnits) -> None:
        self.records = records

    @abstractmethod
    def edges(self) -> Ids:
        """The id of each group's first unit, and then the number of units."""

    def first_groups(self, records: Ids) -> Ids:
        """The first group that starts at or after each of these records."""
        return records

    @property
    def record_bytes(self) -> float:
        """What a record of a lot takes in memory."""
        return self.records.unit_bytes

    @lazy
    def size(self) -> int:
        return int(self.edges()[-1])

    def make_shuffle(self, choice: ShuffleChoice) -> Shuffle:
        if not choice or choice == "global":
            return Shuffle("global" if choice else "none")
        # Even for local files: a global shuffle reads whole records for each unit.
        lanes = LANES if self.records.store.access.has_streams else 1
        return Shuffle("block", 0, self._units_in(self.read_budget()), lanes)

    def clusters(self, shuffle: Shuffle) -> Ids:
        if shuffle.lanes == 1:
            return np.diff(self.edges())
        return np.diff(self.edges()[self.first_groups(self.records.piece_edges)])

    def lot_size(self, shuffle: Shuffle) -> int:
        if shuffle.mode == "global":
            records = max(1, int(self.read_budget() / self.record_bytes))
            return min(records, self._units_in(self.read_budget()))
        return self._units_in(min(self.read_budget(), _LOT_BYTES_IN_ORDER))

    def _units_in(self, size: float) -> int:
        """How many units the records in `size` bytes have."""
        records = max(1, int(size / self.record_bytes))
        return max(1, records * self.size // max(1, self.records.size))

    def read_budget(self, shuffled: bool = True) -> int:
        # One lot is used while the next is parsed, and maybe a third is read.
        return self.records.buffer_bytes // (2 if self.records.store.access.is_direct else 3)

    def neighbours(self, groups: Groups, numbers: Ids, used: Ids) -> Ids | None:
        """For `Spans`: the store's ids for all of those groups, and for the records `used`."""
        if self.records.store.access.is_direct:
            return None
        numbers = np.unique(numbers)
        starts = groups.record_edges[numbers]
        members = ranges(starts, groups.record_edges[numbers + 1] - starts)
        return self.records.record_ids(np.union1d(members, used))
