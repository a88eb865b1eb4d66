"""Hands runs of batches to native threads, and takes each finished one with a single call."""

import functools
import math
from typing import TYPE_CHECKING, Any

import torch

from tf2torch.device.pinned import PinnedBudget, block_of
from tf2torch.device.slab import LaidBatch
from tf2torch.engine.workbench import Workbench
from tf2torch.formats.records import SIZE
from tf2torch.native import _core
from tf2torch.schema.schema import WHOLE_RECORD, Schema

if TYPE_CHECKING:
    from tf2torch.native._core import Source

_ALIGNMENT = 64  # of each tensor in a slab, at most


class Producer:
    """For the batches of one schema."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._native = schema, schema.native()
        self._slab_size = 0  # the most that a batch has needed

    def start(
        self,
        sources: "list[Source]",
        bench: Workbench,
        skip: bool = False,
        as_items: bool = False,
        salts: list[list[int]] | None = None,
    ) -> _core.Batches:
        """`as_items` says that the batches will be handed over in turn, not checked or cut."""
        new_slab = None
        if as_items and bench.pinned:
            self._slab_size = self._slab_size or self._known_size(sources)
            new_slab = functools.partial(self._new_slab, bench.pinned)
        is_last_stage, is_paced = as_items and self._schema.is_final, as_items and bench.is_paced
        return _core.Batches(
            bench.pool, self._native, sources, salts or [], skip, is_last_stage, is_paced, new_slab
        )

    def item_of(self, taken: Any) -> Any:
        """What is handed over for a batch from `take_final`."""
        if type(taken) is tuple:
            slab, _, places, needed = taken
            if places and needed <= slab.numel():
                return self._laid(taken)
            taken = self.columns_of(taken)
        return taken if self._schema.specs is not None else taken[WHOLE_RECORD]

    def columns_of(self, taken: Any) -> dict[str, Any]:
        """A batch from `take`, for its specs to finish."""
        return self._laid(taken).on_host() if type(taken) is tuple else taken

    def _laid(self, taken: tuple[Any, ...]) -> LaidBatch:
        slab, columns, places, needed = taken
        self._slab_size = max(self._slab_size, needed)
        return LaidBatch(slab, columns, places)

    def _known_size(self, sources: "list[Source]") -> int:
        """Of the first batch. What varies is learnt from those that do not fit."""
        rows = sum(bounds[1] - bounds[0] for *_, bounds in sources)
        sizes = [
            rows * form.size * math.prod(form.shape)
            for column in self._schema.columns
            if (form := column.form) and not (column.variable or column.is_list)
        ]
        is_final = self._schema.is_final
        known = sum(size + -size % _ALIGNMENT for size in sizes if is_final or size >= _core.LARGE)
        # One byte of a record makes at most eight, so a spec's shape alone takes no memory.
        stored = sum(int(table[SIZE, b[0] : b[1]].sum()) for _, _, table, b in sources)
        return max(_ALIGNMENT, min(known, 8 * stored))

    def _new_slab(self, pinned: PinnedBudget, is_due: bool) -> tuple[torch.Tensor, Any] | None:
        if not is_due and pinned.is_spent:
            return None
        slab = pinned.allocate((block_of(self._slab_size),), torch.uint8)
        return slab, slab.numpy()
