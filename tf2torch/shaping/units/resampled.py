"""Copies: each record comes as often as a function says."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.engine.options import ShuffleChoice
from tf2torch.engine.parser import Parser
from tf2torch.engine.unit_protocols import Spans
from tf2torch.errors import Place
from tf2torch.order.apportion import MOST_UNITS, Apportion
from tf2torch.order.permutation import Ids, digest_of
from tf2torch.order.plan import Draw
from tf2torch.order.shuffle import Shuffle
from tf2torch.runtime.callables import Portable
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.specs import innermost
from tf2torch.shaping.asking import Question, as_vector, ask
from tf2torch.shaping.units.whole_records import RecordUnits

_RECORDS_A_BLOCK = 8

Counts = NDArray[np.float32]


def counts_by(
    records: RecordUnits, parser: Parser, function: Portable, keys: Sequence[str]
) -> Counts:
    for key, spec in (parser.schema.narrowed(keys).given or {}).items():
        if innermost(spec).is_random:
            raise ValueError(
                f"resample's keys depend on {key!r}, which differs in each epoch, but counts are "
                "taken once. To draw records anew in each epoch, give them fractions, such as 0.5."
            )
    return ask(records, parser, function, keys, Question("resample", np.dtype("<f4"), _as_counts))


def _as_counts(result: Any, rows: int, place: Callable[[int], Place]) -> Counts:
    if isinstance(result, Tensor) and result.is_floating_point():
        result = result.detach().double()  # NumPy has no bfloat16
    wanted = f'one number for each record, of shape ({rows},), as weights[batch["label"]] does'
    counts = as_vector(result, rows, "biuf", place, "resample", wanted)
    if (is_bad := ~((counts >= 0) & (counts <= 2**24))).any():
        raise ValueError(
            f"{place(int(is_bad.argmax()))}: resample's function gives this record the count "
            f"{counts[is_bad.argmax()]}. A count says how often it comes, from 0 to 2**24."
        )
    return counts.astype(np.float32)


def apportion(counts: NDArray[Any]) -> Apportion:
    total = counts.sum(dtype=np.float64)
    if total >= MOST_UNITS or not (drawn := Apportion(counts)).size:
        raise ValueError(
            f"resample's counts add up to {total:.3g} units an epoch, but must give from 1 to "
            f"{MOST_UNITS:.0e}. Scale them: each says how often a record comes, and is no chance."
        )
    return drawn


class CopyUnits(RecordUnits):
    """It is shuffled and read as its `records` would be if each had its copies beside it."""

    noun = "resampled records"
    are_drawn = True

    def __init__(self, records: RecordUnits, counts: Counts) -> None:
        super().__init__(records.store, records.given_buffer, records.chosen)
        self.records, self.counts, self._drawn = records, counts, apportion(counts)

    @lazy
    def size(self) -> int:
        return self._drawn.size

    def with_buffer(self, size: int | None) -> "CopyUnits":
        other = copy.copy(self)
        other.given_buffer, other.records = size, self.records.with_buffer(size)
        return other

    def identity(self) -> dict[str, Any]:
        return {**self.records.identity(), "resample": digest_of(self.counts)}

    def all_records(self, most_bytes: float) -> Ids | None:
        return self.records.all_records(most_bytes)

    def make_shuffle(self, choice: ShuffleChoice, world: int, share: float = 1.0) -> Shuffle:
        shuffle = super().make_shuffle(choice, world, share)
        if shuffle.mode != "block" or not shuffle.block:
            return shuffle
        # A block's edge can part a record's copies, and then the record is downloaded again.
        repeats = self.size / float(np.minimum(self.counts, 1).sum(dtype=np.float64)) - 1
        return replace(shuffle, block=max(shuffle.block, math.ceil(_RECORDS_A_BLOCK * repeats)))

    def cluster_edges(self, shuffle: Shuffle, draw: Draw) -> Ids:
        return self._drawn.firsts(self.records.piece_edges, draw.salt)

    def spans(self, ids: Ids, draw: Draw) -> Spans:
        owners, copies = self._drawn.locate(ids, draw.salt)
        own = self.record_ids(owners)
        # The next lot may have further copies of some, and a stream cannot go back for them.
        neighbours = None if self.store.access.is_direct else np.unique(own)
        return Spans(own, neighbours=neighbours, copies=copies)
