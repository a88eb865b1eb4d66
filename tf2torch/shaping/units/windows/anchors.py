"""Windows: the timesteps at some offsets from an anchor in a record."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.unit_protocols import Spans
from tf2torch.order.apportion import Apportion
from tf2torch.order.permutation import Ids, digest_of, scramble
from tf2torch.order.plan import Draw
from tf2torch.order.sequences import chunks, edges_of, owner_of
from tf2torch.order.shuffle import Shuffle
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.schema import Schema
from tf2torch.shaping.lengths import RecordLengths, timesteps_of
from tf2torch.shaping.measure import measure
from tf2torch.shaping.units.grouped import GroupedUnits
from tf2torch.shaping.units.resampled import CopyUnits, Counts, apportion
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.shaping.units.windows.window_shape import WindowShape

# What is measured of a record under `where`. The checksum stands for which steps its anchors are.
_FLAGGED = np.dtype([("length", "<u4"), ("anchors", "<u4"), ("checksum", "<u4")])
_LONGEST = 2**32


def _advice(key: str) -> str:
    return (
        f"To leave it whole, give windows a mapping with {key!r}: None. Otherwise name only keys "
        "that agree, with specs whose item is one step; or filter() first."
    )


class WindowUnits(GroupedUnits):
    noun = "windows"

    def __init__(self, records: RecordUnits, parser: Parser, shape: WindowShape) -> None:
        """After `resample`, each of a record's windows comes as often as the record would."""
        self._counts: Counts | None = None
        if isinstance(records, CopyUnits):
            self._counts, records = records.counts, records.records
        super().__init__(records)
        self.shape, schema, keys = shape, parser.schema, list(shape.rules)
        self._derived_bytes = schema.derived_bytes
        self.are_drawn = bool(shape.per_record or shape.functions) or self._counts is not None
        # A derived key keeps the record's number of steps, so stored keys are enough to count them.
        given = schema.given or {}
        stored = {key: given[key] for key in keys if key in given and given[key].has_timesteps}
        measured = Schema(stored, schema.inferred) if stored else schema.narrowed(keys)
        self.lengths = RecordLengths(records, parser, keys, measured, _advice)
        # A record without anchors is never read, so its flags are compared with its steps here.
        flags = schema.narrowed([shape.where or ""])
        with_steps = Schema({**stored, **(flags.given or {})}, schema.inferred, flags.derivations)
        self._flags_parser = parser.with_schema(with_steps)

    @lazy
    def _measured(self) -> NDArray[Any]:
        shape = self.shape
        if shape.where is None:
            return self.lengths.values

        def of(parsed: Parsed) -> NDArray[Any]:
            self.lengths.of(parsed)
            return self.flagged(*timesteps_of(parsed.batch[shape.where or ""]))[1]

        purpose = "anchors", shape.where, shape.first_anchor, shape.last_margin, shape.stride
        return measure(self.records, self._flags_parser, purpose, _FLAGGED, of)

    def flagged(self, flags: Tensor, lengths: Ids) -> tuple[Ids, NDArray[Any]]:
        """The anchors that `where` allows in some records, in a row; and each record's measures."""
        shape, edges = self.shape, edges_of(lengths)
        places = np.flatnonzero(flags.numpy())
        owners = owner_of(edges, places)
        anchors = places - edges[owners]
        allowed = (anchors >= shape.first_anchor) & (anchors < lengths[owners] - shape.last_margin)
        allowed &= anchors % shape.stride == 0
        anchors, owners = anchors[allowed], owners[allowed]
        measures = np.zeros(len(lengths), _FLAGGED)
        measures["length"] = lengths
        measures["anchors"] = np.bincount(owners, minlength=len(lengths))
        np.add.at(measures["checksum"], owners, scramble(1, anchors).astype(np.uint32))
        return anchors, measures

    def _count_anchors(self, records: Ids) -> Ids:
        measured = self._measured[records]
        if self.shape.where:
            return measured["anchors"].astype(np.int64)
        return self.shape.count_anchors(measured.astype(np.int64))

    def _count_windows(self, records: Ids) -> Ids:
        return np.minimum(self._count_anchors(records), self.shape.per_record or _LONGEST)

    @lazy
    def _drawn(self) -> Apportion | None:
        if self._counts is None:
            return None
        counts = np.empty(self.records.size)
        for ids in chunks(len(counts)):
            counts[ids] = self._counts[ids] * self._count_windows(ids)
        return apportion(counts)

    def _warn_of_short_records(self) -> None:
        counts = (
            np.count_nonzero(self._count_anchors(ids) == 0) for ids in chunks(self.records.size)
        )
        if 0 < (short := sum(counts)) < self.records.size:
            warnings.warn(
                f"{short} of the {self.records.size} records are too short in "
                f"{next(iter(self.shape.rules))!r} for a window, and come in no epoch. Pass "
                "pad=True to keep them.",
                stacklevel=1,
            )

    @lazy
    def _edges(self) -> Ids:
        edges = np.zeros(len(self._measured) + 1, np.int64)
        for ids in chunks(len(self._measured)):
            edges[ids[0] : ids[-1] + 2] = edges[ids[0]] + edges_of(self._count_windows(ids))
        if self.records.size and not edges[-1]:
            warnings.warn(
                f"None of the {self.records.size} records has a window. They are too short, which "
                "pad=True allows, or have no step that `where` allows.",
                stacklevel=1,
            )
        return edges

    def edges(self) -> Ids:
        return self._edges

    @lazy
    def size(self) -> int:
        if self.shape.per_record and not (self.shape.pad or self.shape.where):
            self._warn_of_short_records()
        return self._drawn.size if self._drawn else int(self._edges[-1])

    def cluster_edges(self, shuffle: Shuffle, draw: Draw) -> Ids:
        if not self._drawn:
            return super().cluster_edges(shuffle, draw)
        parts = (
            [self.records.piece_edges] if shuffle.follows_streams else chunks(self.records.size + 1)
        )
        return np.concatenate([self._drawn.firsts(records, draw.salt) for records in parts])

    @lazy
    def unit_bytes(self) -> float:
        lengths = self._measured["length"] if self.shape.where else self._measured
        if self.shape.files:  # a window needs its whole file
            return self.records.unit_bytes
        taken = max(len(rule) if type(rule) is tuple else 1 for rule in self.shape.masks.values())
        mean_length = lengths.sum(dtype=np.int64) / max(1, len(lengths))
        return float(self.records.unit_bytes * taken / max(mean_length, taken))

    @property
    def record_bytes(self) -> float:
        return self.records.unit_bytes + self._derived_bytes

    def identity(self) -> dict[str, Any]:
        windows = {**self.shape.identity(), "count": self.size}
        if self.shape.where or self.lengths.is_derived or self.are_drawn:
            windows["anchors"] = digest_of(self._measured)
        counts = {} if self._counts is None else {"resample": digest_of(self._counts)}
        return {**self.records.identity(), **counts, "windows": windows}

    def spans(self, ids: Ids, draw: Draw) -> Spans:
        """The table's second row says which of its record's anchors each window has."""
        copies = None
        if self._drawn:
            owners, nths = self._drawn.locate(ids, draw.salt)
            copies, nths = np.divmod(nths, self._count_windows(owners))
        else:
            owners = owner_of(self._edges, ids)
            nths = ids - self._edges[owners]
        if self._drawn or self.shape.per_record:
            nths = self._draw_anchors(owners, nths, copies, draw.salt)
        records, places = np.unique(owners, return_inverse=True)
        table = np.stack([places, nths])
        own = self.records.record_ids(records)
        # The next lot goes on in some of these records, and a stream cannot go back for them.
        neighbours = None if self.records.store.access.is_direct else own
        return Spans(
            own, self._measured[records], table, None, neighbours, copies=copies, epoch=draw.epoch
        )

    def _draw_anchors(self, owners: Ids, nths: Ids, copies: Ids | None, salt: int) -> Ids:
        """One from each of as many stretches as the record has windows, so they all differ.

        The stretches start at a random anchor, which makes every anchor as likely as any other.
        """
        anchors, windows = self._count_anchors(owners), self._count_windows(owners)
        noise = scramble(0, scramble(salt, owners) ^ (0 if copies is None else copies))
        starts, stops = (n * anchors // windows for n in (nths, nths + 1))
        drawn = starts + scramble(1, noise ^ nths) % (stops - starts)
        turn = noise % anchors * ((windows < anchors) | (copies is not None))
        places: Ids = (drawn + turn) % anchors
        return places
