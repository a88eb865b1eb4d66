"""Resizes and mirrors pixels, [height, width, channels], and keeps their dtype.

This is for masks and for depths other than 8 bits. Native code does the rest.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tf2torch.schema.image.crops import Size

Pixels = NDArray[Any]


def resize(pixels: Pixels, size: Size, resample: str) -> Pixels:
    if pixels.shape[:2] == size:
        return pixels
    if resample == "nearest":
        rows, columns = map(_nearest, pixels.shape, size)
        return pixels.take(rows, axis=0).take(columns, axis=1)
    # In float64, a flat region keeps its value to the last bit of a float32.
    resized = _interpolate(pixels.astype(np.float64), size, resample)
    if pixels.dtype.kind != "f":
        limits = np.iinfo(pixels.dtype)
        resized = resized.round().clip(limits.min, limits.max)  # bicubic overshoots
    return resized.astype(pixels.dtype)


def _nearest(before: int, after: int) -> NDArray[Any]:
    """The old pixel under each new one's centre."""
    return (2 * np.arange(after) + 1) * before // (2 * after)


def _interpolate(pixels: Pixels, size: Size, resample: str) -> Pixels:
    height, width = size
    if width == 1 < height:  # torch 2.13 would give every row of one column the first row's value
        return _interpolate(pixels.swapaxes(0, 1), (width, height), resample).swapaxes(0, 1)
    # NumPy's new axis would have a stride of 0, which torch takes as a request to reorder.
    source = torch.from_numpy(np.ascontiguousarray(pixels)).unsqueeze(0).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(source, size, mode=resample, antialias=True)
    result: Pixels = resized.numpy()[0].transpose(1, 2, 0)
    return result


def mirror(pixels: Pixels) -> Pixels:
    # NumPy takes ten to twenty times as long. As bytes, torch can do it for any dtype.
    as_bytes = torch.from_numpy(np.ascontiguousarray(pixels).view(np.uint8))
    return as_bytes.flip(1).numpy().view(pixels.dtype)
