"""Runs the specs that only TFDS has backwards, as `writer/backwards.py` does the others."""

import zlib
from typing import Any

import torch

from tf2torch.native import Kind
from tf2torch.schema.encode import Flat, within
from tf2torch.schema.specs import Fixed, VarLen
from tf2torch.tfds.encodings import Deflated, Dynamic, Reshaped, Unsigned64
from tf2torch.writer.backwards import arrays_of, flatten, stored_columns
from tf2torch.writer.columns import split
from tf2torch.writer.numbers import bytes_of, stacked


@flatten.register
def _unsigned(spec: Unsigned64, items: Any) -> Flat:
    bits = stacked(items, spec.shape, torch.uint64).view(torch.int64)
    return flatten(Fixed(torch.int64, spec.shape), bits)


@flatten.register
def _deflated(spec: Deflated, items: Any) -> Flat:
    flat = flatten(spec.raw, items)
    return flat._replace(values=list(map(zlib.compress, flat.values)))


@flatten.register
def _reshaped(spec: Reshaped, items: Any) -> Flat:
    dtype = spec.flat.item.dtype  # type: ignore[attr-defined]
    arrays = arrays_of(items, spec.last_sizes(), dtype)
    return flatten(spec.flat, [array.reshape(-1) for array in arrays])


@stored_columns.register
def _dynamic(spec: Dynamic, key: str, rows: Any) -> dict[str, Flat]:
    is_sequence = isinstance(spec.contents, VarLen)
    items, offsets = split(rows) if is_sequence else (rows, 1)
    with within(offsets):
        arrays = arrays_of(items, list(spec.sizes), spec.dtype)
    contents = [zlib.compress(data) if spec.deflated else data for data in map(bytes_of, arrays)]
    shapes = flatten(
        Fixed(torch.int64, (len(spec.sizes),)), [list(array.shape) for array in arrays]
    )
    flats = {"shape": shapes, "value": Flat(Kind.BYTES, contents, len(contents), 1)}
    return {
        f"{spec.key}/{name}": flat if isinstance(offsets, int) else flat.joined(offsets)
        for name, flat in flats.items()
    }
