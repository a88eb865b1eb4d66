"""The spec that reads each leaf of a TFDS feature tree."""

import copy
import math
from dataclasses import replace
from typing import Any

import torch

from tf2torch.schema.dtypes import DType, as_dtype, numeric_dtype
from tf2torch.schema.image.picture import Picture
from tf2torch.schema.image.spec import CHANNELS, ExactImage, Image
from tf2torch.schema.media.audio import Audio
from tf2torch.schema.partitioned import Partitioned
from tf2torch.schema.specs import Fixed, Simple, Spec, VarLen, set_fields
from tf2torch.schema.tensors import Raw
from tf2torch.tfds.encodings import Deflated, Dynamic, Reshaped, Stacked, Unsigned64
from tf2torch.tfds.tree import Leaf

_MODES = {channels: mode for mode, channels in CHANNELS.items()}


def spec_of(leaf: Leaf) -> Spec | None:
    """None for a type that is not known."""
    key, lengths, options = leaf.key, leaf.lengths, leaf.options
    if leaf.is_image:
        return in_sequences(key, lengths, _image(leaf))
    if leaf.kind == "ClassLabel":
        return _listed(key, lengths, torch.int64, ())
    if leaf.kind == "Text" and options.get("use_encoder"):
        return _listed(key, lengths, torch.int64, (-1,))
    if leaf.kind == "Text":  # features.json does not say whether a Text is optional
        return _listed(key, lengths, bytes, (), optional=True)
    if leaf.kind == "BBoxFeature":
        return _listed(key, lengths, torch.float32, (4,))
    if leaf.kind == "Audio" and options.get("lazy_decode"):
        return _listed(key, lengths, bytes, ())
    if leaf.kind not in ("Tensor", "Scalar", "Audio"):
        return None

    encoding = str(options.get("encoding") or "none").lower()
    if encoding == "none":
        return _listed(
            key, lengths, as_dtype(leaf.dtype), leaf.shape, bool(options.get("optional"))
        )
    if encoding not in ("bytes", "zlib"):
        return None
    dtype = numeric_dtype(leaf.dtype)
    if leaf.shape.count(-1) > 1:
        shapes = _listed(f"{key}/shape", lengths, torch.int64, (len(leaf.shape),))
        contents = _listed(f"{key}/value", lengths, bytes, ())
        sizes = tuple(None if size < 0 else size for size in leaf.shape)
        return (
            shapes and contents and Dynamic(key, shapes, contents, dtype, encoding == "zlib", sizes)
        )
    raw = Raw(dtype, leaf.shape)
    return in_sequences(key, lengths, Deflated(raw) if encoding == "zlib" else raw)


def in_sequences(key: str, lengths: tuple[int, ...], item: Simple) -> Spec:
    if len(lengths) > 1:
        rows = tuple(
            ("RowLengths", f"{key}/ragged_row_lengths_{i}") for i in range(len(lengths) - 1)
        )
        return Partitioned(f"{key}/ragged_flat_values", VarLen(item), rows)
    if not lengths:
        return item
    return VarLen(item) if lengths[0] == -1 else Stacked(item, lengths[0])


def _image(leaf: Leaf) -> Image:
    dtype = numeric_dtype(leaf.dtype)
    if dtype == torch.uint8 and leaf.channels in _MODES:
        return Image(mode=_MODES[leaf.channels])
    return ExactImage(dtype, leaf.channels)


def fitted(given: Image, leaf: Leaf) -> Image:
    """The user's `Image`, changed so that it keeps the values that the leaf declares."""
    if leaf.holds_classes:
        given = copy.copy(given)
        set_fields(given, resample="nearest")
    dtype = numeric_dtype(leaf.dtype)
    # "RGB" is the default, so only the other modes are a wish for other channels.
    converts = given.mode in ("L", "RGBA") and leaf.channels not in (None, CHANNELS[given.mode])
    if dtype == torch.uint8 or (dtype == torch.uint16 and converts):
        return given
    return ExactImage(dtype, leaf.channels, given)


def over_pixels(given: Picture, leaf: Leaf) -> Picture:
    """The user's `Image` or `Mask`, for a leaf that is no image. Strings may still be files."""
    if leaf.kind != "Tensor" or leaf.dtype == "string":
        return given
    shape, stored = leaf.shape, spec_of(replace(leaf, lengths=()))
    has_channels = [len(shape) == 3 and 1 <= shape[dim] <= 4 for dim in (0, -1)]
    if leaf.dtype != "uint8" or not stored or not (len(shape) == 2 or any(has_channels)):
        raise ValueError(
            f"{leaf.key!r} is a {leaf.dtype} tensor of shape {shape}, but {type(given).__name__} "
            "needs an image, or uint8 pixels with 1 to 4 channels first, last or not at all."
        )
    if all(has_channels) or (leaf.lengths and not isinstance(stored, (Fixed, Raw, Deflated))):
        raise ValueError(
            f"{leaf.key!r} has the shape {shape}, which leaves open where its channels are, or "
            "varies too much within a sequence. Resize it in a transform."
        )
    return given.over(stored, is_planar=has_channels[0])


def over_samples(given: Audio, leaf: Leaf) -> Audio:
    """The user's `Audio`, for a leaf that holds numbers, as TFDS's Audio does by default."""
    stored, rate = spec_of(leaf), int(leaf.options.get("sample_rate") or 0) or None
    is_signed = leaf.dtype in ("int16", "int32", "int64", "float16", "float32", "float64")
    if (
        leaf.lengths
        or len(leaf.shape) not in (1, 2)
        or not (is_signed and isinstance(stored, Simple))
    ):
        raise ValueError(
            f"{leaf.key!r} is a {leaf.kind} of {leaf.dtype}, but Audio needs a file, or one "
            "recording's samples as 16-bit integers or floats. Leave it out of features=."
        )
    if given.resamples and not rate:
        raise ValueError(
            f"{leaf.key!r} has samples, but declares no rate to resample them from. Use Audio()."
        )
    return given.over(stored, rate)


def _listed(
    key: str, lengths: tuple[int, ...], dtype: DType, shape: tuple[int, ...], optional: bool = False
) -> Spec | None:
    """Values in a Feature's own list."""
    fixed = Unsigned64 if dtype == torch.uint64 else Fixed
    if len(lengths) > 1:
        return None if -1 in shape else in_sequences(key, lengths, fixed(dtype, shape))
    whole = (*lengths, *shape)
    if -1 not in whole:
        default = [_stand_in(dtype)] * math.prod(whole) if optional and not lengths else None
        return fixed(dtype, whole, default)
    if whole.count(-1) > 1 or (whole[0] != -1 and dtype is bytes):
        return None
    return (
        VarLen(fixed(dtype, whole[1:])) if whole[0] == -1 else Reshaped(VarLen(fixed(dtype)), whole)
    )


def _stand_in(dtype: DType) -> Any:
    """What TFDS gives for an optional value that is absent."""
    if not isinstance(dtype, torch.dtype):
        return b""
    if dtype.is_floating_point:
        return max(torch.finfo(dtype).min, torch.finfo(torch.float32).min)
    return 0 if dtype == torch.bool else torch.iinfo(dtype).min
