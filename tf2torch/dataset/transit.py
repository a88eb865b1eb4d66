"""Sends a batch from a worker in one message.

Torch passes each tensor as a shared-memory file of its own, which for a batch of many small
tensors costs far more than copying their bytes.
"""

import os
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor

from tf2torch.schema.nest import map_leaves

_LARGEST_INLINE = 256 << 10


def is_plain(tensor: Any) -> bool:
    """Whether a tensor is nothing but bytes in host memory."""
    return (
        type(tensor) is Tensor
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested)
    )


def bytes_of(tensor: Tensor) -> memoryview:
    try:
        array = tensor.contiguous().numpy()
    except (TypeError, RuntimeError):  # a dtype that NumPy lacks, or a lazy conjugate
        array = (
            tensor.resolve_conj().resolve_neg().reshape(-1).contiguous().view(torch.uint8).numpy()
        )
    return array.reshape(-1).view("u1").data


def tensor_from(data: Any, dtype: torch.dtype, shape: tuple[int, ...], marks: Any = None) -> Tensor:
    """Takes over `data`, a writable buffer."""
    if not len(data):
        tensor = torch.empty(shape, dtype=dtype)
    else:
        tensor = torch.frombuffer(data, dtype=dtype)
        tensor = tensor if len(shape) == 1 else tensor.view(shape).detach()
    if marks:
        vars(tensor).update(marks)
    return tensor


class Packed(dict[str, Any]):
    """A dict while it is in the worker, which arrives as a plain one."""


class _Inline:
    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __reduce__(self) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
        tensor = self._tensor
        return tensor_from, (
            bytearray(bytes_of(tensor)),
            tensor.dtype,
            (*tensor.shape,),
            vars(tensor),
        )


def shared_memory_free() -> float:
    try:
        status = os.statvfs("/dev/shm")
    except OSError:
        return float("inf")
    return status.f_bavail * status.f_frsize


def _wrap(leaf: Any) -> Any:
    if not is_plain(leaf):
        return leaf
    # Running out of shared memory loses the batch or kills the worker, so leave a wide margin.
    if leaf.nbytes <= _LARGEST_INLINE or shared_memory_free() < 32 * leaf.nbytes:
        return leaf if leaf.nbytes > _LARGEST_INLINE and leaf.is_shared() else _Inline(leaf)
    return leaf


ForkingPickler.register(Packed, lambda batch: (dict, (map_leaves(_wrap, dict(batch)),)))
