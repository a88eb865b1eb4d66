"""A ragged feature stored as flat values, with other features that say where its rows end."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tf2torch.native import Column
from tf2torch.schema.batch.rows import in_rows, items_of
from tf2torch.schema.context import Context
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.specs import FeatureList, Spec, VarLen

_INDICES = VarLen(torch.int64)


@dataclass(frozen=True)
class Partitioned(Spec):
    """`tf.io.RaggedFeature` with partitions, and TFDS's nested sequences.

    `partitions`, outermost first, are (TensorFlow's name for the encoding, feature name), or
    ("UniformRowLength", length). With `in_lists` they are all feature lists, and each timestep is
    partitioned by itself.
    """

    values_key: str
    values: VarLen
    partitions: tuple[tuple[str, Any], ...]
    in_lists: bool = False

    def columns(self, key: str) -> dict[str, Column]:
        names = [name for _, name in self.partitions if isinstance(name, str)]
        parts = {self.values_key: self.values, **dict.fromkeys(names, _INDICES)}
        return self.values.helpers() | {
            name: (FeatureList(spec, allow_missing=True) if self.in_lists else spec).column()
            for name, spec in parts.items()
        }

    def build(self, stored: Mapping[str, Any], rows: int, context: Context) -> Any:
        if not self.in_lists:
            return self._partition(stored, rows, context)
        timesteps = stored[self.values_key].timesteps
        for name in self.columns(context.name):
            if (differs := (stored[name].timesteps != timesteps).numpy()).any():
                problem = f"has another number of steps in {name!r} than in {self.values_key!r}."
                raise context.error(int(differs.argmax()) - 1, problem)
        steps = self._partition(stored, int(timesteps[-1]), context.within(timesteps))
        return in_rows(steps, timesteps)

    def _partition(self, stored: Mapping[str, Any], rows: int, context: Context) -> Any:
        value = self.values.assemble(stored[self.values_key], rows, context)
        items, offsets = items_of(self.values.finish(value, context))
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
            items = in_rows(items, torch.from_numpy(np.concatenate(lengths).cumsum()))
            offsets = torch.from_numpy(np.cumsum([0, *map(len, lengths[1:])]))
        return in_rows(items, offsets)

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
