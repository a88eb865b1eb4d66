"""A sparse feature stored as its values, with other features that hold their indices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tf2torch.native import Column
from tf2torch.schema.context import Context
from tf2torch.schema.specs import Spec, VarLen

_INDICES = VarLen(torch.int64)


@dataclass(frozen=True)
class Sparse(Spec):
    """`tf.io.SparseFeature`, as a sparse COO tensor [B, *shape] with its indices in order."""

    index_keys: tuple[str, ...]  # one for each dimension
    values_key: str
    dtype: torch.dtype
    shape: tuple[int, ...]

    def columns(self, key: str) -> dict[str, Column]:
        indices = dict.fromkeys(self.index_keys, _INDICES.column())
        return {**indices, self.values_key: VarLen(self.dtype).column()}

    def build(self, stored: Mapping[str, Any], rows: int, context: Context) -> Any:
        values = VarLen(self.dtype).assemble(stored[self.values_key], rows, context)
        owners = values.row_ids().numpy()
        indices = [owners]
        for key, size in zip(self.index_keys, self.shape, strict=True):
            listed = _INDICES.assemble(stored[key], rows, context)
            if (differs := (listed.lengths != values.lengths).numpy()).any():
                row = int(differs.argmax())
                found = f"{values.lengths[row]} values, but {listed.lengths[row]} indices"
                raise context.error(row, f"has {found} in {key!r}.")
            indices.append(own := listed.values.numpy())
            if (outside := (own < 0) | (own >= size)).any():
                at = int(outside.argmax())
                problem = f"has the index {own[at]} in {key!r}, but the size there is {size}."
                raise context.error(int(owners[at]), problem, "Give SparseFeature its true size.")
        order = np.lexsort(indices[::-1])
        table = np.stack(indices)[:, order]
        return torch.sparse_coo_tensor(
            torch.from_numpy(table),
            values.values[torch.from_numpy(order)],
            (rows, *self.shape),
            device="cpu",
            check_invariants=False,
            # TensorFlow keeps a repeated index, which coalescing would add up.
            is_coalesced=bool(np.diff(table).any(axis=0).all()),
        )

    @property
    def has_timesteps(self) -> bool:
        return False
