"""Which segments of which records make each row of a packed dataset."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tf2torch.native import _core
from tf2torch.order.groups import Groups, Lengths
from tf2torch.order.permutation import Ids, derive_salt, noise
from tf2torch.order.sequences import edges_of, owner_of, ranges
from tf2torch.order.steps import divide_up
from tf2torch.runtime.ahead import map_ahead

# A group's last row is half empty on average, so 64 rows lose under 1% that way.
_ROWS_A_GROUP = 64
_FEWEST_TOKENS = 1 << 18
_GROUPS_AT_ONCE = 16
_COUNTED_AT_ONCE = 4096
# By how much a record's length may be misjudged when sorting, to give it other companions.
_JITTERS = (0.5, 0.1, 0.02)


class Segments(NamedTuple):
    """Row i is made of segments `edges[i]:edges[i + 1]`."""

    edges: Ids
    records: Ids
    starts: Ids  # within the record
    counts: Ids


def usual_group(length: int) -> int:
    """In tokens."""
    return max(_ROWS_A_GROUP * length, _FEWEST_TOKENS)


class Packing:
    """Rows `edges[g]:edges[g + 1]` begin in group g, whatever the salt that shuffles the groups."""

    def __init__(self, groups: Groups, length: int, whole: bool, threads: int = 1) -> None:
        self.groups = groups
        self._length, self._whole = length, whole
        if whole:
            firsts = range(0, len(self.groups), _COUNTED_AT_ONCE)
            counts = list(map_ahead(self._count_whole_rows, firsts, threads))
            self.edges = edges_of(np.concatenate([np.zeros(0, np.int64), *counts]))
        else:
            self.edges = divide_up(self.groups.token_edges, length)

    def _count_whole_rows(self, first: int) -> Ids:
        edges = self.groups.record_edges[first : first + _COUNTED_AT_ONCE + 1]
        lengths = self.groups.lengths[edges[0] : edges[-1]]
        return np.array(_core.count_fits(lengths, edges - edges[0], self._length), np.int64)

    def segments(self, rows: Ids, salt: int | None) -> Segments:
        wanted, places = np.unique(rows, return_inverse=True)
        # Laying out a group takes memory for all of its records, so only a few are done at once.
        owners = owner_of(self.edges, wanted)
        cuts = np.flatnonzero(np.diff(owners))[_GROUPS_AT_ONCE - 1 :: _GROUPS_AT_ONCE] + 1
        lay_out = self._whole_records if self._whole else self._end_to_end
        parts = [lay_out(part, salt) for part in np.split(wanted, cuts)]
        sizes, records, starts, counts = map(np.concatenate, zip(*parts, strict=True))
        selected = ranges(edges_of(sizes)[places], sizes[places])
        return Segments(
            edges_of(sizes[places]), records[selected], starts[selected], counts[selected]
        )

    def _end_to_end(self, rows: Ids, salt: int | None) -> tuple[Ids, Ids, Ids, Ids]:
        """For rising rows: how many segments each has, and their records, starts and counts."""
        token_edges = self.groups.token_edges
        row_starts = rows * self._length
        row_stops = np.minimum(row_starts + self._length, token_edges[-1])
        lowest, highest = owner_of(token_edges, row_starts), owner_of(token_edges, row_stops - 1)
        groups = np.unique(ranges(lowest, highest - lowest + 1))
        # The records in the order that they are joined, and where each lies among all tokens.
        records = np.concatenate([self.groups.members(group, salt) for group in groups.tolist()])
        lengths = self.groups.lengths[records]
        left_out = (
            token_edges[groups] - edges_of(token_edges[groups + 1] - token_edges[groups])[:-1]
        )
        counts = self.groups.record_edges[groups + 1] - self.groups.record_edges[groups]
        stops = lengths.cumsum(dtype=np.int64) + left_out.repeat(counts)
        if not lengths.all():
            records, stops, lengths = (each[lengths > 0] for each in (records, stops, lengths))
        starts = stops - lengths
        firsts = np.searchsorted(stops, row_starts, side="right")
        sizes = np.searchsorted(starts, row_stops) - firsts
        used = ranges(firsts, sizes)
        segment_starts = np.maximum(starts[used], row_starts.repeat(sizes))
        segment_stops = np.minimum(stops[used], row_stops.repeat(sizes))
        return sizes, records[used], segment_starts - starts[used], segment_stops - segment_starts

    def _whole_records(self, rows: Ids, salt: int | None) -> tuple[Ids, Ids, Ids, Ids]:
        """As `_end_to_end`."""
        groups = np.unique(owner_of(self.edges, rows)).tolist()
        fitted = [self._fit(group, salt) for group in groups]
        records, homes = map(np.concatenate, zip(*fitted, strict=True))
        by_row = np.argsort(homes, kind="stable")
        firsts = np.searchsorted(homes[by_row], rows)
        sizes = np.searchsorted(homes[by_row], rows, side="right") - firsts
        records = records[by_row[ranges(firsts, sizes)]]
        return sizes, records, np.zeros_like(records), self.groups.lengths[records].astype(np.int64)

    def _fit(self, group: int, salt: int | None) -> tuple[Ids, Ids]:
        """The group's records, and the row of each.

        Fitting the longest first gives the number of rows that was counted. A roughly sorted order
        is preferred if it gives the same number.
        """
        records = self._not_empty(group, salt)
        lengths, rows = self.groups.lengths[records], np.empty_like(records)
        first_row, stop_row = self.edges[group : group + 2].tolist()
        errors = noise(derive_salt(salt or 0, group, "jitter"), len(records)) / 2.0**63
        for jitter in (0.0,) if salt is None else (*_JITTERS, 0.0):
            order = np.argsort(lengths * -(1 + jitter * errors), kind="stable")
            if _core.first_fit(lengths[order], self._length, rows) == stop_row - first_row:
                break
        return records[order], first_row + rows

    def _not_empty(self, group: int, salt: int | None) -> Ids:
        records = self.groups.members(group, salt)
        return records[self.groups.lengths[records] > 0]


def shares_of(lengths: Lengths, capacities: Lengths) -> Lengths:
    """How much of a row each record needs in its fullest key, in terms of the largest capacity."""
    scaled = lengths.astype(np.int64) * int(capacities.max())
    shares: Lengths = (-(-scaled // capacities)).max(1, initial=0).astype(np.uint32)
    return shares


class PairedPacking(Packing):
    """A row has room of its own for each key, and a record's keys all go into one row.

    The groups' lengths are `shares_of` the records. `lengths_at` gives their own, [records, keys].
    """

    def __init__(
        self,
        groups: Groups,
        lengths_at: Callable[[Ids], Lengths],
        capacities: Lengths,
        threads: int,
    ) -> None:
        self._lengths_at, self._capacities = lengths_at, capacities
        super().__init__(groups, int(capacities.max()), True, threads)

    def _count_whole_rows(self, first: int) -> Ids:
        groups = range(first, min(first + _COUNTED_AT_ONCE, len(self.groups)))
        return np.array([self._fit_roughly(group, None, 0)[2] for group in groups], np.int64)

    def _fit(self, group: int, salt: int | None) -> tuple[Ids, Ids]:
        first_row, stop_row = self.edges[group : group + 2].tolist()
        # The number of rows depends on the order of equal shares too, so the last try has no salt.
        for jitter in (0,) if salt is None else (*_JITTERS, *_JITTERS[1:] * 2, 0):
            records, rows, count = self._fit_roughly(group, salt if jitter else None, jitter)
            if count == stop_row - first_row:
                break
            salt = derive_salt(salt or 0, "again")
        return records, first_row + rows

    def _fit_roughly(self, group: int, salt: int | None, jitter: float) -> tuple[Ids, Ids, int]:
        """The records, the row of each, and the number of rows."""
        records = self._not_empty(group, salt)
        errors = noise(derive_salt(salt or 0, group, "jitter"), len(records)) / 2.0**63
        order = np.argsort(self.groups.lengths[records] * -(1 + jitter * errors), kind="stable")
        records, rows = records[order], np.empty_like(records)
        count = _core.first_fit_together(self._lengths_at(records), self._capacities, rows)
        return records, rows, count
