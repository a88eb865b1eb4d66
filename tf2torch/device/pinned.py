"""A limit on the pinned memory that batches are decoded into."""

import math
import threading
import weakref

import torch
from torch import Tensor, UntypedStorage

from tf2torch.hosts.torch_core import from_dlpack
from tf2torch.native import _core

PINNED_BUDGET = 64 << 20


def pageable(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """The core reuses its blocks. malloc would map fresh pages, and fragment its arenas."""
    if not (size := math.prod(shape) * dtype.itemsize):
        return torch.empty(shape, dtype=dtype, device="cpu")
    return from_dlpack(_core.empty((size,))).view(dtype).view(shape).detach()


class PinnedBudget:
    """Hands out pinned tensors until `PINNED_BUDGET` bytes are in use, and then pageable ones.

    Every decoding thread holds a batch or more, and torch never returns pinned memory to the
    system. Making a thread wait for room would idle it, so it gets ordinary memory instead, and
    its batch is pinned only when its turn comes to be copied.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_use: weakref.WeakKeyDictionary[UntypedStorage, int] = weakref.WeakKeyDictionary()

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if not size:
            return torch.empty(shape, dtype=dtype)
        block = 1 << (size - 1).bit_length()  # torch rounds pinned blocks up to a power of two
        with self._lock:
            if sum(self._in_use.values()) + block <= PINNED_BUDGET:
                # Always a fresh tensor: torch reuses a block only after its copy is done.
                tensor = torch.empty(shape, dtype=dtype, pin_memory=True)
                self._in_use[tensor.untyped_storage()] = block
                return tensor
        return pageable(shape, dtype)

    def owns(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._in_use
