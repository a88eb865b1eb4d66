"""Windows: the timesteps at some offsets from an anchor in a record."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.unit_protocols import Spans
from tf2torch.order.permutation import Ids, digest_of, scramble
from tf2torch.order.sequences import chunks, edges_of, owner_of
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.schema import Schema
from tf2torch.shaping.lengths import RecordLengths, timesteps_of
from tf2torch.shaping.measure import measure
from tf2torch.shaping.units.grouped import GroupedUnits
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.shaping.units.windows.window_shape import WindowShape

# What is measured of a record under `where`. The checksum stands for which steps its anchors are.
_FLAGGED = np.dtype([("length", "<u4"), ("anchors", "<u4"), ("checksum", "<u4")])


class WindowUnits(GroupedUnits):
    noun = "windows"

    def __init__(self, records: RecordUnits, parser: Parser, shape: WindowShape) -> None:
        super().__init__(records)
        self.shape, schema, keys = shape, parser.schema, list(shape.offsets)
        # A derived key keeps the record's number of steps, so stored keys are enough to count them.
        given = schema.given or {}
        stored = {key: given[key] for key in keys if key in given and given[key].has_timesteps}
        measured = Schema(stored, schema.inferred) if stored else schema.narrowed(keys)
        self.lengths = RecordLengths(records, parser, keys, measured)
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

    @lazy
    def _edges(self) -> Ids:
        if self.shape.where:
            edges = edges_of(self._measured["anchors"])
        else:
            edges = np.zeros(len(self._measured) + 1, np.int64)
            for ids in chunks(len(self._measured)):
                counts = self.shape.count_anchors(self._measured[ids].astype(np.int64))
                edges[ids[0] : ids[-1] + 2] = edges[ids[0]] + edges_of(counts)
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
    def unit_bytes(self) -> float:
        lengths = self._measured["length"] if self.shape.where else self._measured
        taken = max(map(len, self.shape.masks.values()))
        mean_length = lengths.sum(dtype=np.int64) / max(1, len(lengths))
        return float(self.records.unit_bytes * taken / max(mean_length, taken))

    def identity(self) -> dict[str, Any]:
        windows = {**self.shape.identity(), "count": self.size}
        if self.shape.where or self.lengths.is_derived:
            windows["anchors"] = digest_of(self._measured)
        return {**self.records.identity(), "windows": windows}

    def spans(self, ids: Ids, salt: int | None) -> Spans:
        """The table's second row says which of its record's anchors each window has."""
        owners = owner_of(self._edges, ids)
        records, places = np.unique(owners, return_inverse=True)
        table = np.stack([places, ids - self._edges[owners]])
        own = self.records.record_ids(records)
        # The next lot goes on in some of these records, and a stream cannot go back for them.
        neighbours = None if self.records.store.access.is_direct else own
        return Spans(own, self._measured[records], table, None, neighbours)
