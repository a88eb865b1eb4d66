"""Batches of records of similar length, and how they are divided to give the ranks equal steps."""

import heapq
from dataclasses import replace

import numpy as np

from tf2torch.order.groups import Groups, Lengths
from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Plan
from tf2torch.order.sequences import Sequence, edges_of, owner_of, ranges
from tf2torch.order.steps import share_edges

# More batches in a group waste less on padding; more records make each batch slower to look up.
_FEWEST_BATCHES, _MOST_BATCHES = 32, 256
_RECORDS_A_GROUP = 8192


def usual_group(lengths: Lengths, max_tokens: int) -> int:
    """In tokens."""
    usual = _RECORDS_A_GROUP * int(lengths.sum(dtype=np.int64)) // max(1, len(lengths))
    return min(max(usual, _FEWEST_BATCHES * max_tokens), _MOST_BATCHES * max_tokens)


class Buckets:
    """Each group's records are lined up from the longest down, and the line is cut into batches.

    A batch is thus a range of *places* in that line, the same in every epoch; a salt only shuffles
    the records of equal length. Ids below `count` are whole batches, of which
    `edges[g]:edges[g + 1]` are in group g. A part of a batch has the id
    `count + first place * radix + size`, where the radix is more than any batch's size.
    """

    def __init__(self, groups: Groups, max_tokens: int) -> None:
        self.groups = groups
        firsts = [self._cut(group, max_tokens) for group in range(len(self.groups))]
        self.edges = edges_of(np.array([len(part) for part in firsts], np.int64))
        self._first_places: Ids = np.concatenate([*firsts, [len(groups.lengths)]])
        self.count = int(self.edges[-1])
        self._radix = int(np.diff(self._first_places).max(initial=0)) + 1

    def _cut(self, group: int, max_tokens: int) -> Ids:
        """The first place of each of the group's batches."""
        start, stop = self.groups.record_edges[group : group + 2].tolist()
        falling = np.sort(self.groups.lengths[start:stop])[::-1]
        firsts, at = [], 0
        while at < len(falling):
            firsts.append(start + at)
            at += max_tokens // max(1, falling.item(at))
        return np.array(firsts, np.int64)

    def _places(self, ids: Ids) -> tuple[Ids, Ids]:
        """Each batch's first place, and its number of records."""
        whole = np.minimum(ids, self.count - 1)
        starts = self._first_places[whole]
        sizes = self._first_places[whole + 1] - starts
        parts = ids >= self.count
        starts[parts], sizes[parts] = np.divmod(ids[parts] - self.count, self._radix)
        return starts, sizes

    def records(self, ids: Ids, salt: int | None) -> tuple[Ids, Ids]:
        """The batches' records in a row, and the edges between the batches."""
        starts, sizes = self._places(ids)
        places = ranges(starts, sizes)
        records, rising = np.empty_like(places), np.argsort(places)
        owners = owner_of(self.groups.record_edges, places[rising])
        groups, firsts = np.unique(owners, return_index=True)
        for group, selected in zip(groups.tolist(), np.split(rising, firsts[1:]), strict=True):
            members = self.groups.members(group, salt)
            line = members[np.argsort(~self.groups.lengths[members], kind="stable")]
            records[selected] = line[places[selected] - self.groups.record_edges[group]]
        return records, edges_of(sizes)

    def divide(self, plan: Plan, world: int) -> Plan:
        """Splits the plan's last batches until `world` divides their number, if they allow it."""
        missing = -plan.size % world
        if not missing:
            return plan
        searched = missing
        while True:
            positions = np.arange(max(0, plan.size - searched), plan.size)
            starts, sizes = self._places(plan.sequence.take(positions))
            if (sizes - 1).sum() >= missing or searched >= plan.size:
                break
            searched *= 4
        ids_of_parts = {}
        for index, parts in _split_largest(sizes, missing).items():
            edges = starts[index] + share_edges(int(sizes[index]), parts)
            ids = self.count + edges[:-1] * self._radix + np.diff(edges)
            ids_of_parts[int(positions[index])] = ids
        return replace(plan, sequence=_Divided(plan.sequence, ids_of_parts))


def _split_largest(sizes: Ids, splits: int) -> dict[int, int]:
    """Into how many parts to split some of the batches, to make up to `splits` more."""
    parts: dict[int, int] = {}
    # Each entry has the size of a batch's parts if it were split once more, negated.
    heap = [(-sizes.item(i) / 2, i) for i in np.flatnonzero(sizes > 1).tolist()]
    heapq.heapify(heap)
    while heap and splits:
        index = heapq.heappop(heap)[1]
        parts[index], splits = parts.get(index, 1) + 1, splits - 1
        if parts[index] < sizes.item(index):
            heapq.heappush(heap, (-sizes.item(index) / (parts[index] + 1), index))
    return parts


class _Divided:
    """A sequence in which the ids at a few positions are each replaced by several."""

    def __init__(self, parent: Sequence, replacements: dict[int, Ids]) -> None:
        self._parent = parent
        old = np.array(sorted(replacements), np.int64)
        sizes = np.array([len(replacements[at]) for at in old.tolist()], np.int64)
        self._added = edges_of(sizes - 1)  # before each replacement, and in all
        self._firsts = old + self._added[:-1]
        self._positions = ranges(self._firsts, sizes)
        self._ids = np.concatenate([old[:0], *(replacements[at] for at in old.tolist())])
        self.size = parent.size + int(self._added[-1])
        if (edges := getattr(parent, "edges", None)) is not None:
            self.edges = edges + self._added[np.searchsorted(old, edges)]

    def take(self, positions: Ids) -> Ids:
        ids, replaced = np.empty_like(positions), np.isin(positions, self._positions)
        ids[replaced] = self._ids[np.searchsorted(self._positions, positions[replaced])]
        others = positions[~replaced]
        earlier = others - self._added[np.searchsorted(self._firsts, others)]
        ids[~replaced] = self._parent.take(earlier)
        return ids
