"""The threads and open files of one pass."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils import dlpack

from tf2torch.native import _core
from tf2torch.schema.context import Allocator

T = TypeVar("T")

# The public wrapper doubles the cost of each tensor, and a batch can have hundreds.
from_dlpack: Callable[[Any], Tensor] = getattr(torch._C, "_from_dlpack", dlpack.from_dlpack)  # noqa: SLF001


class Workbench:
    """With no threads, work runs when its result is asked for."""

    def __init__(self, threads: int, pinned: Allocator | None = None) -> None:
        self.threads, self.pinned = threads, pinned
        self.pool = _core.Pool(threads)
        self._kept: dict[Any, Any] = {}

    def keep(self, key: Any, make: Callable[[], T]) -> T:
        """What `make` returns, made once in a pass."""
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if self.pinned:
            return self.pinned(shape, dtype)
        # Large blocks that threads take from malloc and free in turn fragment its arenas.
        if dtype == torch.uint8:
            return from_dlpack(_core.empty(shape))
        return torch.empty(shape, dtype=dtype, device="cpu")

    def close(self) -> None:
        self._kept.clear()
        self.pool.close()


def writable_bytes(tensor: Tensor) -> Any:
    return tensor.numpy().reshape(-1).view(np.uint8)
