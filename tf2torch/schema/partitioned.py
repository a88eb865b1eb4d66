"""A ragged feature stored as flat values, with other features that say where its rows end."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tf2torch.native import Column
from tf2torch.schema.context import Context
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.rows import group, ungroup
from tf2torch.schema.specs import Spec, VarLen

_INDICES = VarLen(torch.int64)


@dataclass(frozen=True)
class Partitioned(Spec):
    """`tf.io.RaggedFeature` with partitions, and TFDS's nested sequences.

    `partitions`, outermost first, are (TensorFlow's name for the encoding, feature name), or
    ("UniformRowLength", length).
    """

    values_key: str
    values: VarLen
    partitions: tuple[tuple[str, Any], ...]

    def columns(self, key: str) -> dict[str, Column]:
        names = [name for _, name in self.partitions if isinstance(name, str)]
        return {self.values_key: self.values.column(), **dict.fromkeys(names, _INDICES.column())}

    def build(self, stored: Mapping[str, Any], rows: int, context: Context) -> Any:
        value = self.values.assemble(stored[self.values_key], rows, context)
        items, offsets = ungroup(self.values.finish(value, context))
        for encoding, source in reversed(self.partitions):
            totals = offsets.diff().tolist()
            if isinstance(source, str):
                listed = _INDICES.assemble(stored[source], rows, context)
                assert isinstance(listed, Ragged)
                given = [row.numpy() for row in listed]
            else:
                given = [np.full(total // max(source, 1), source) for total in totals]
            lengths = [np.zeros(1, np.int64)]
            for row, (indices, total) in enumerate(zip(given, totals, strict=True)):
                found = _lengths(encoding, indices, total)
                if found is None or ((found < 0) | (found > total)).any() or found.sum() != total:
                    problem = f"has {total} items, which its {encoding} {source!r} does not divide."
                    raise context.error(row, problem)
                lengths.append(found)
            items = group(items, torch.from_numpy(np.concatenate(lengths).cumsum()))
            offsets = torch.tensor([0, *map(len, lengths[1:])]).cumsum(0)
        return group(items, offsets)

    @property
    def is_costly(self) -> bool:
        return self.values.is_costly


def _lengths(encoding: str, indices: Any, total: int) -> Any:
    if encoding == "RowSplits":
        return None if indices[:1].any() else np.diff(indices)
    if encoding == "RowStarts":
        return np.diff(indices, append=total)
    if encoding == "RowLimits":
        return np.diff(indices, prepend=0)
    if encoding == "ValueRowIds":
        sound = (np.diff(indices, prepend=0) >= 0).all() and indices.max(initial=0) < 2**24
        return np.bincount(indices) if sound else None
    return indices
