"""Encodes an `Image`'s or a `Mask`'s pixels without loss."""

import io
import os
import struct
from typing import Any

import numpy as np
from isal import isal_zlib

from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.slots import thread_budget
from tf2torch.schema.encode import blaming
from tf2torch.schema.image.codecs import BadImageError, EncodedImage, require_codecs
from tf2torch.schema.image.mask import Mask
from tf2torch.schema.image.picture import Picture
from tf2torch.schema.image.spec import ExactImage
from tf2torch.writer.numbers import as_tensor, require_shape

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # PNG's, by the number of channels
_WORTH_THREADS = 8  # pictures


def encode_pictures(spec: Picture, items: list[Any]) -> list[bytes]:
    """An item is pixels, a Pillow image, or the bytes of a file, which stay as they are."""
    require_codecs()

    def encode(number: int) -> bytes:
        with blaming(number):
            if not isinstance(item := items[number], (bytes, bytearray, memoryview)):
                return _encoded(_pixels(spec, item))
            try:
                return EncodedImage(bytes(item)).data
            except BadImageError as error:
                raise ValueError(f"it is not a usable image: {error}") from None

    threads = 0 if len(items) < _WORTH_THREADS else thread_budget()
    return list(map_ahead(encode, range(len(items)), threads))


def _pixels(spec: Picture, item: Any) -> Any:
    """[height, width, channels], in a dtype that the spec reads back as it was given."""
    sizes, mode = spec.last_sizes(), getattr(spec, "mode", None)
    if hasattr(item, "getbands"):  # of Pillow, which the spec may resize and convert like a file
        if mode and item.mode[0] in "IF":
            raise TypeError(f"it has more than 8 bits, which {spec!r} cannot hold. Pass mode=None")
        if mode or not (isinstance(spec, Mask) or item.mode[0] in "ILFR"):
            item = item.convert(mode or ("RGBA" if item.has_transparency_data else "RGB"))
        return _narrowed(spec, np.atleast_3d(np.asarray(item)))
    if isinstance(item, (str, os.PathLike)):
        raise TypeError(f"it is a path. Give the file's bytes, as Path({str(item)!r}).read_bytes()")
    tensor = as_tensor(item)
    if isinstance(spec, Mask) or tensor.ndim == 2:
        tensor = tensor[None]
    sizes = [1, *sizes] if isinstance(spec, Mask) else sizes
    channels = [sizes[0]] if sizes[0] else list(_COLOUR_TYPES)
    if tensor.ndim == 3 and tensor.shape[0] not in channels and tensor.shape[2] in channels:
        tensor = tensor.movedim(2, 0)
    require_shape(tensor.shape, sizes)
    if tensor.ndim != 3 or len(tensor) not in _COLOUR_TYPES or not tensor.numel():
        raise ValueError(f"it has the shape {tuple(tensor.shape)}, which is no picture's")
    declared = spec.dtype if isinstance(spec, ExactImage) else None
    if tensor.dtype != (declared or tensor.dtype) or (mode and str(tensor.dtype) != "torch.uint8"):
        raise TypeError(f"it is {tensor.dtype}, but {spec!r} gives {declared or 'torch.uint8'}")
    return _narrowed(spec, tensor.movedim(0, 2).numpy())


def _narrowed(spec: Picture, pixels: Any) -> Any:
    if isinstance(spec, ExactImage) and pixels.dtype == np.float32:
        return np.ascontiguousarray(pixels, "<f4").view(np.uint8)  # as TFDS stores them
    if isinstance(spec, Mask):
        if pixels.dtype.kind == "f" or pixels.min() < -(2**31) or pixels.max() >= 2**31:
            raise ValueError("class ids must be integers of up to 32 bits")
        is_unsigned = pixels.min() >= 0 and pixels.max() < 2**16
        return pixels.astype(np.min_scalar_type(int(pixels.max())) if is_unsigned else np.int32)
    return pixels


def _encoded(pixels: Any) -> bytes:
    if pixels.dtype in (np.uint8, np.uint16):
        return _png(pixels)
    if pixels.dtype not in (np.int32, np.float32) or pixels.shape[2] != 1:
        raise TypeError(f"no image holds {pixels.shape[2]} channel(s) of {pixels.dtype}. Use Raw")
    import PIL.Image

    PIL.Image.fromarray(pixels[..., 0]).save(out := io.BytesIO(), "TIFF")
    return out.getvalue()


def _png(pixels: Any) -> bytes:
    """Pillow cannot write 16 bits in colour."""
    height, width, channels = pixels.shape
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8)
    rows = rows.reshape(height, -1)
    filtered = np.full((height, 1 + rows.shape[1]), 2, np.uint8)  # each less the row above
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _COLOUR_TYPES[channels])
    chunks = [b"IHDR" + header, b"IDAT" + isal_zlib.compress(filtered.data), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", isal_zlib.crc32(chunk))
        for chunk in chunks
    )
