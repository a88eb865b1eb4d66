"""Which segments of which records make each pack."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2torch.engine.parser import Parser
from tf2torch.engine.unit_protocols import Spans
from tf2torch.order.groups import Lengths
from tf2torch.order.packing import Packing, PairedPacking, shares_of, usual_group
from tf2torch.order.permutation import Ids, digest_of
from tf2torch.order.plan import Draw
from tf2torch.order.sequences import chunks, owner_of
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.derive import Derived
from tf2torch.schema.specs import innermost
from tf2torch.shaping.lengths import RecordLengths, SeparateLengths, require_timesteps
from tf2torch.shaping.units.dealt import DealtUnits
from tf2torch.shaping.units.whole_records import RecordUnits

POSITIONS, SEGMENTS = "position_ids", "segment_ids"
_VALUE_BYTES = 8  # once parsed, as an int64
_FEWEST_ROWS = 8  # in a group


class Track(NamedTuple):
    """Keys that have the same segments in a row."""

    keys: tuple[str, ...]
    length: int
    numbering: tuple[str, str] = POSITIONS, SEGMENTS  # its keys for those in a batch


def _advice(key: str) -> str:
    return (
        "To put features of different lengths into one row, give pack a mapping with a length for "
        f"each, as in pack({{{key!r}: 128, ...}})."
    )


class PackUnits(DealtUnits):
    noun = "packed rows"
    groups_a_buffer = 8  # as a row can lie in two

    def __init__(
        self, records: RecordUnits, parser: Parser, tracks: Sequence[Track], whole: bool
    ) -> None:
        self.tracks, self._whole = tracks, whole
        self.keys = keys = [key for track in tracks for key in track.keys]
        self._length, specs = max(track.length for track in tracks), parser.schema.specs or {}
        require_timesteps(parser.schema, keys, "pack")
        for key in keys:
            item = innermost(specs[key])
            if item.is_costly or getattr(item, "dtype", None) in (bytes, str):
                raise TypeError(
                    f"pack needs numbers that need no decoding, but {key!r} is {specs[key]!r}. "
                    "Make them with derive()."
                )
            if any(key in track.numbering for track in tracks):
                raise ValueError(f"pack adds {key!r}. To pack yours, derive() it under a new name.")
        super().__init__(records, self._lengths_of(records, parser))

    def _lengths_of(self, records: RecordUnits, parser: Parser) -> RecordLengths:
        # One stored key settles the length of all, and its measurement can be cached.
        specs = parser.schema.specs or {}
        stored = [key for key in self.keys if not isinstance(specs[key], Derived)]
        narrow = parser.schema.narrowed(stored or self.keys)
        return RecordLengths(records, parser, self.keys, narrow, _advice)

    @lazy
    def _packing(self) -> Packing:
        if self._whole:
            self.lengths.refuse_longer(self._length, "length")
        return Packing(self.groups, self._length, self._whole, self.records.store.threads)

    def edges(self) -> Ids:
        return self._packing.edges

    def group_sizes(self) -> tuple[int, int]:
        return _FEWEST_ROWS * self._length, usual_group(self._length)

    @property
    def unit_bytes(self) -> float:
        return _VALUE_BYTES * sum(track.length * len(track.keys) for track in self.tracks)

    @property
    def record_bytes(self) -> float:
        rows = self.total_tokens / self._length
        return self.records.unit_bytes + rows * self.unit_bytes / max(1, self.records.size)

    def identity(self) -> dict[str, Any]:
        length = [track.length for track in self.tracks] if self.tracks[1:] else self._length
        packs = {"length": length, "whole": self._whole, "count": self.size}
        lengths = digest_of(self.lengths.values.reshape(-1))
        return {**self.records.identity(), "packs": {**packs, "lengths": lengths}}

    def spans(self, ids: Ids, draw: Draw) -> Spans:
        """The table's other rows are each segment's start in its record, and its length."""
        packing = self._packing
        segments = packing.segments(ids, draw.layout)
        records, places = np.unique(segments.records, return_inverse=True)
        # A row can end in the next group. Only a compressed file has to be read through for that.
        if self.records.store.access.has_streams:
            groups = owner_of(packing.groups.record_edges, records)
        else:
            groups = owner_of(packing.edges, ids)
        table = np.stack([places, segments.starts, segments.counts])
        return self.spans_of(records, groups, table, segments.edges)._replace(ids=ids)

    def extents(self, spans: Spans, track: Track) -> tuple[Lengths, Ids]:
        """In that track: the length of each record, and of each segment."""
        assert spans.measured is not None and spans.table is not None
        return spans.measured, spans.table[2]


class PairedPackUnits(PackUnits):
    """Each key is a track of its own, and a record is never cut."""

    lengths: SeparateLengths

    def __init__(self, records: RecordUnits, parser: Parser, lengths: Mapping[str, int]) -> None:
        tracks = [
            Track((key,), length, (f"{POSITIONS}/{key}", f"{SEGMENTS}/{key}"))
            for key, length in lengths.items()
        ]
        super().__init__(records, parser, tracks, True)
        self._capacities = np.array([lengths[key] for key in self.lengths.columns], np.uint32)

    def _lengths_of(self, records: RecordUnits, parser: Parser) -> RecordLengths:
        return SeparateLengths(records, parser, self.keys, parser.schema.narrowed(self.keys))

    @property
    def tokens(self) -> Lengths:
        for column, capacity in enumerate(self._capacities.tolist()):
            self.lengths.refuse_longer(capacity, "its length", column)
        shares = np.empty(self.records.size, np.uint32)
        for ids in chunks(len(shares)):
            shares[ids] = shares_of(self.lengths.values[ids], self._capacities)
        return shares

    @lazy
    def _packing(self) -> Packing:
        threads = self.records.store.threads
        return PairedPacking(self.groups, self._lengths_at, self._capacities, threads)

    def _lengths_at(self, places: Ids) -> Lengths:
        lengths: Lengths = self.lengths.values[self.deal.take(places)]
        return lengths

    def extents(self, spans: Spans, track: Track) -> tuple[Lengths, Ids]:
        assert spans.measured is not None and spans.table is not None
        lengths = spans.measured[:, self.lengths.columns.index(track.keys[0])]
        return lengths, lengths[spans.table[0]].astype(np.int64)
