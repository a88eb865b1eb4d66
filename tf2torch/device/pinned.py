"""A limit on the pinned memory that batches are decoded into."""

import contextlib
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from tf2torch.hosts.torch_core import from_dlpack
from tf2torch.native import Kind, _core
from tf2torch.schema.dtypes import form_of

PINNED_BUDGET = 64 << 20
_FEWEST_BATCHES = 8  # that the budget has room for, however large they are


def pageable(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """The core reuses its blocks. malloc would map fresh pages, and fragment its arenas."""
    if not (size := math.prod(shape) * dtype.itemsize):
        return torch.empty(shape, dtype=dtype, device="cpu")
    if form := form_of(dtype, shape, Kind.BYTES):
        return from_dlpack(_core.empty(form.code, form.size, shape))
    return from_dlpack(_core.empty(1, 1, (size,))).view(dtype).view(shape).detach()


def block_of(size: int) -> int:
    """Torch rounds a pinned block up to a power of two."""
    return 1 << max(0, size - 1).bit_length()


class PinnedBudget:
    """Hands out pinned tensors until `PINNED_BUDGET` bytes, or eight batches, are in use.

    Torch never returns pinned memory to the system. So whoever can, starts no more work while this
    `is_spent`. Those who ask all the same get ordinary memory, which is pinned when it is copied.
    `on_device` makes the GPU current, or a thread that pins would make a context on the first.
    """

    def __init__(
        self,
        on_device: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
    ) -> None:
        self._on_device, self._lock = on_device, threading.Lock()
        self._blocks: dict[weakref.ref[UntypedStorage], int] = {}
        self._freed: list[weakref.ref[UntypedStorage]] = []  # from any thread, at any time
        self._used = self._batch = 0

    def note_batch(self, size: int) -> None:
        """Of the blocks that one batch, or one tensor, has needed."""
        self._batch = max(self._batch, size)

    def _room(self) -> int:
        while self._freed:
            self._used -= self._blocks.pop(self._freed.pop())
        return max(PINNED_BUDGET, _FEWEST_BATCHES * self._batch) - self._used

    @property
    def is_spent(self) -> bool:
        """Whether what is started next might not fit."""
        with self._lock:
            return self._room() < max(2 * self._batch, PINNED_BUDGET // 8)

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if not (size := math.prod(shape) * dtype.itemsize):
            return pageable(shape, dtype)
        with self._lock:
            self.note_batch(block := block_of(size))
            if block <= self._room():
                # Always a fresh tensor: torch reuses a block only after its copy is done.
                with self._on_device():
                    tensor = torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)
                self._blocks[weakref.ref(tensor.untyped_storage(), self._freed.append)] = block
                self._used += block
                return tensor
        return pageable(shape, dtype)

    def owns(self, tensor: Tensor) -> bool:
        return weakref.ref(tensor.untyped_storage()) in self._blocks
