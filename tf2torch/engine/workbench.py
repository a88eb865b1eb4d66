"""The threads and open files of one pass."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from tf2torch.device.pinned import pageable
from tf2torch.native import _core
from tf2torch.schema.context import Allocator

T = TypeVar("T")


class Workbench:
    """With no threads, work runs when its result is asked for."""

    def __init__(self, threads: int, pinned: Allocator | None = None) -> None:
        self.threads, self.pinned = threads, pinned
        self.pool = _core.Pool(threads)
        self._kept: dict[Any, Any] = {}

    def keep(self, name: Any, make: Callable[[], T]) -> T:
        """What `make` returns, made once in a pass."""
        if name not in self._kept:
            self._kept[name] = make()
        kept: T = self._kept[name]
        return kept

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if self.pinned:
            return self.pinned(shape, dtype)
        return pageable(shape, dtype)

    def close(self) -> None:
        self._kept.clear()
        self.pool.close()


def writable_bytes(tensor: Tensor) -> Any:
    return tensor.numpy().reshape(-1).view(np.uint8)
