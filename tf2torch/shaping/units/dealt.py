"""What packs and buckets share: records are dealt to groups, and each unit draws on one group.

For a unit to mix as well as a batch of records does, its group must come from all over the data.
For the data to be read about once, a group must fit in memory and be cheap to read. The store
decides which deal gives both.
"""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from tf2torch.engine.options import ShuffleChoice
from tf2torch.engine.unit_protocols import Spans
from tf2torch.order.groups import Groups, Lengths, deal
from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import Interleaved, Sequence, chunks, ranges
from tf2torch.order.shuffle import Grouping, Shuffle
from tf2torch.runtime.lazy import lazy, uncomputed_copy
from tf2torch.shaping.lengths import RecordLengths
from tf2torch.shaping.units.grouped import GroupedUnits
from tf2torch.shaping.units.whole_records import RecordUnits

_WORTH_A_REQUEST = 16 << 10  # bytes
_RUN_BYTES = 32 << 10  # the most that helps on a disk, and the least that is worth a request
_RUNS_A_GROUP = 24, 128  # between these, two for each record of a unit
_REQUESTS_A_GROUP = 64
_GROUPS_A_RANK = 32  # at least, since it may download two that it hardly uses
_LEAST_GROUP_BYTES = 2 << 20  # however small the buffer
_LEAST_DOWNLOAD = 1 << 20  # for a group, which then has 32 runs


class DealtUnits(GroupedUnits):
    """As made, its groups are of neighbours, which is how `dataset.records` has them."""

    groups_a_buffer = 4  # at least

    def __init__(self, records: RecordUnits, lengths: RecordLengths) -> None:
        super().__init__(records)
        self.lengths, self.grouping = lengths, Grouping()

    @abstractmethod
    def group_sizes(self) -> tuple[int, int]:
        """The fewest tokens for a group, and the usual number."""

    @property
    def reads_singly(self) -> bool:
        """Whether a lot reads just its own records, rather than their whole groups."""
        access = self.records.store.access
        return access.is_direct or not (access.has_streams or access.record_size < _WORTH_A_REQUEST)

    @property
    def lot_bytes(self) -> int:
        # A lot that brings a whole group is held, and copied, beside the last such.
        return super().lot_bytes // (1 if self.reads_singly else 3)

    def make_shuffle(self, choice: ShuffleChoice, world: int, share: float = 1.0) -> Shuffle:
        grouping = self._choose_grouping(bool(choice), world, share)
        arranged = self.arranged(Shuffle(grouping=grouping))
        shuffle = GroupedUnits.make_shuffle(arranged, choice, world, share)
        return replace(shuffle, lanes=1, grouping=grouping)  # the deal has the lanes

    def _choose_grouping(self, is_shuffled: bool, world: int, share: float) -> Grouping:
        records, access = self.records, self.records.store.access
        tokens_a_record = max(1, self.total_tokens) / max(1, records.size)
        fewest, usual = self.group_sizes()
        tokens = usual
        if not self.reads_singly:
            room = share * records.buffer_bytes / self.groups_a_buffer
            tokens_a_byte = tokens_a_record / self.record_bytes
            most = tokens_a_byte * max(room, _LEAST_GROUP_BYTES)
            if is_shuffled and not access.has_streams:  # a larger group makes larger requests
                least = int(tokens_a_record * _LEAST_DOWNLOAD / access.record_size)
                tokens = max(tokens, least, self.total_tokens // (world * _GROUPS_A_RANK))
            tokens = max(min(fewest, usual), min(tokens, int(most)))
        if not is_shuffled:
            return Grouping(0 if tokens == usual else tokens)
        if access.has_streams:
            files, lanes = np.count_nonzero(np.diff(records.piece_edges)), records.most_lanes(share)
            # A rank that starts inside a band must first pass through some of each of its files.
            band = min(lanes, int(files) // (2 * world if world > 1 else 1))
            return Grouping(tokens, band=max(1, band), lanes=lanes * access.has_entries)
        group = min(tokens / tokens_a_record, records.size)
        if self.reads_singly:
            runs = np.clip(2 * records.size / max(1, self.size), *_RUNS_A_GROUP)
            run = min(group / runs, _RUN_BYTES / access.record_size)
        else:
            run = max(group / _REQUESTS_A_GROUP, _RUN_BYTES / access.record_size)
        return Grouping(tokens, run=max(1, int(run)))

    @lazy
    def _arrangements(self) -> dict[Grouping, "DealtUnits"]:
        return {}

    def with_buffer(self, size: int | None) -> GroupedUnits:
        other = super().with_buffer(size)
        vars(other).pop("_arrangements", None)  # which have the old one
        return other

    def arranged(self, shuffle: Shuffle) -> "DealtUnits":
        if shuffle.grouping == self.grouping:
            return self
        if shuffle.grouping not in self._arrangements:
            other = self._arrangements[shuffle.grouping] = uncomputed_copy(self)
            other.grouping = shuffle.grouping
        return self._arrangements[shuffle.grouping]

    @lazy
    def total_tokens(self) -> int:
        return int(self.tokens.sum(dtype=np.int64))

    @property
    def tokens(self) -> Lengths:
        """How much of a group each record fills."""
        return self.lengths.values

    @lazy
    def deal(self) -> Sequence:
        return deal(self.records.piece_edges, self.grouping)

    @lazy
    def groups(self) -> Groups:
        lengths = measured = self.tokens
        if self.grouping.deals:
            lengths = np.empty_like(measured)
            for places in chunks(len(lengths)):
                lengths[places[0] : places[-1] + 1] = measured[self.deal.take(places)]
        return Groups(lengths, self.grouping.tokens or self.group_sizes()[1], self._band_edges)

    @property
    def _band_edges(self) -> Ids | None:
        return self.deal.edges if isinstance(self.deal, Interleaved) else None

    def first_groups(self) -> Ids:
        edges = super().first_groups() if self._band_edges is None else self._band_edges
        return np.searchsorted(self.groups.record_edges, edges)

    def spans_of(self, places: Ids, groups: Ids, table: Ids | None, edges: Ids) -> Spans:
        """For the records at these `places` in the deal. Later lots may need all of `groups`."""
        neighbours, own = None, self.deal.take(places)
        if not self.reads_singly:
            groups, record_edges = np.unique(groups), self.groups.record_edges
            members = ranges(record_edges[groups], record_edges[groups + 1] - record_edges[groups])
            neighbours = self.records.record_ids(np.union1d(self.deal.take(members), own))
        return Spans(
            self.records.record_ids(own), self.lengths.values[own], table, edges, neighbours
        )
