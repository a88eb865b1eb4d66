"""Indexes tensors of any dtype, on any device."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.hosts.torch_core import is_transformed

# Torch has indexing kernels for these everywhere, but not for uint16, the float8s and the like.
_INDEXABLE = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.bfloat16, torch.float16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
}
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def indexable(tensor: Tensor) -> Tensor:
    """The tensor itself if torch can index it, or else its memory seen as integers."""
    if tensor.dtype in _INDEXABLE or tensor.is_quantized or tensor.requires_grad:
        return tensor
    return tensor.view(_INTEGER_OF_SIZE[tensor.dtype.itemsize])


def send_indices(indices: Tensor, device: torch.device) -> Tensor:
    # CUDA reads pageable memory before the call returns. MPS reads it later, when it may be freed.
    return indices.to(device, non_blocking=device.type == "cuda")


def select_rows(tensor: Tensor, rows: Tensor) -> Tensor:
    selected = indexable(tensor).index_select(0, send_indices(rows, tensor.device))
    return selected if selected.dtype == tensor.dtype else selected.view(tensor.dtype)


def is_plain_memory(tensor: Tensor) -> bool:
    """Whether native code may stand in for torch: nothing traces or differentiates it."""
    return (
        not is_transformed(tensor)
        and type(tensor) is Tensor
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
    )


def as_bytes(tensor: Tensor, dims: int) -> NDArray[np.uint8]:
    """Its memory, if that is contiguous, with all after the first `dims` dimensions as bytes."""
    size = math.prod(tensor.shape[dims:]) * tensor.element_size()
    if not tensor.numel():
        return np.zeros((*tensor.shape[:dims], size), np.uint8)
    flat = tensor.contiguous().as_strided((tensor.numel(),), (1,))
    data: NDArray[np.uint8] = flat.view(torch.uint8).numpy()
    return data.reshape(*tensor.shape[:dims], size)
