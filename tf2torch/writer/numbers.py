"""Checks values against a spec's shape and dtype, and converts them where nothing is lost."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.schema.encode import BadItemError, as_array, blaming, refuse, within
from tf2torch.writer.columns import is_array


def as_tensor(value: Any) -> Tensor:
    """On the CPU, in its own dtype. A Python float keeps all of its digits."""
    if isinstance(value, Tensor):
        return value.detach().cpu().resolve_neg().resolve_conj()
    if isinstance(value, (list, tuple)) and value and all(isinstance(x, Tensor) for x in value):
        return stacked(list(value), value[0].shape)
    array = as_array(np.asarray(value) if hasattr(value, "getbands") else value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"it must hold numbers, not {value!r:.80}")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.uint16).copy()).view(torch.bfloat16)
    native = array.dtype.newbyteorder("=")
    return torch.from_numpy(np.require(array, native, ["C", "A", "W"]))


def fits(shape: Sequence[int], declared: Sequence[int | None]) -> bool:
    """None is a size that varies. Where none does, sizes of 1 may be added or left out."""
    if None not in declared:
        return [size for size in shape if size != 1] == [size for size in declared if size != 1]
    pairs = zip(shape, declared, strict=False)
    return len(shape) == len(declared) and all(wanted in (None, size) for size, wanted in pairs)


def require_shape(shape: Sequence[int], declared: Sequence[int | None]) -> None:
    if not fits(shape, declared):
        sizes = tuple(-1 if size is None else size for size in declared)
        raise ValueError(f"it has the shape {tuple(shape)}, where {sizes} is declared")


def stacked(items: Any, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """[items, *shape]"""
    is_plain = isinstance(items, list) and set(map(type, items)) in ({int}, {float}, {bool})
    if is_array(items) or (
        is_plain and (type(items[0]) is not int or max(map(abs, items)) < 2**63)
    ):
        whole = as_tensor(items)
        if len(whole):
            require_shape(whole.shape[1:], shape)
        with within(math.prod(shape)):
            return cast(whole.reshape(len(whole), *shape), dtype or whole.dtype)
    rows = []
    for number, item in enumerate(items):
        with blaming(number):
            require_shape((row := as_tensor(item)).shape, shape)
            rows.append(cast(row.reshape(*shape) if shape else row.reshape(()), dtype or row.dtype))
    return torch.stack(rows) if rows else torch.empty(0, *shape, dtype=dtype, device="cpu")


def cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Floats are rounded to fewer digits. Any other change is blamed on a value."""
    if values.dtype == dtype or not values.numel():
        return values.to(dtype)
    is_whole = not (values.is_floating_point() or values.is_complex())
    keeps_fractions = dtype.is_complex or (dtype.is_floating_point and not values.is_complex())
    if not (is_whole or keeps_fractions):
        raise BadItemError(0, TypeError(f"it is {values.dtype}, where {dtype} is declared"))
    result = values.to(dtype)
    if not is_whole:
        wide = [
            x.to(torch.complex128 if dtype.is_complex else torch.float64) for x in (values, result)
        ]
        is_changed = (wide[0].isfinite() != wide[1].isfinite()).numpy()
    else:
        back, exact = result.real if dtype.is_complex else result, values.numpy()
        is_changed = back.to(values.dtype).numpy() != exact
        if not keeps_fractions:  # the same bits can stand for another number
            is_changed |= (result.numpy() < 0) != (exact < 0)
    if is_changed.any():
        value = values.reshape(-1)[int(is_changed.argmax())].item()
        refuse(is_changed, ValueError(f"it has the value {value}, which {dtype} cannot hold"))
    return result


def bytes_of(tensor: Tensor) -> Any:
    """As uint8, in a vector."""
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy()
