"""Runs specs backwards: from what a spec gives in a batch to the features that it reads.

Each kind of spec registers with `flatten` or, if it reads several features, `stored_columns`.
"""

import functools
import math
from typing import Any

import numpy as np
import torch

from tf2torch.native import Kind
from tf2torch.order.sequences import edges_of, ranges
from tf2torch.schema.computed import Computed
from tf2torch.schema.dtypes import bare_name, kind_of
from tf2torch.schema.encode import (
    STRINGS,
    BadItemError,
    Flat,
    as_array,
    blaming,
    flat_array,
    flat_rows,
    refuse,
    within,
)
from tf2torch.schema.image.crop_box import CropBox
from tf2torch.schema.image.picture import Picture
from tf2torch.schema.media.audio import Audio
from tf2torch.schema.media.media_file import BadMediaError
from tf2torch.schema.media.sound_file import encode_wav
from tf2torch.schema.media.timeline import Timeline
from tf2torch.schema.partitioned import Partitioned
from tf2torch.schema.payload import Payload
from tf2torch.schema.sparse import Sparse
from tf2torch.schema.specs import FeatureList, Fixed, Repeated, Spec, VarLen, innermost
from tf2torch.schema.tensor_proto import serialize_tensor
from tf2torch.schema.tensors import Raw, Serialized
from tf2torch.schema.words import Numbered
from tf2torch.writer.columns import column_of, is_array, split
from tf2torch.writer.numbers import as_tensor, bytes_of, cast, require_shape, stacked
from tf2torch.writer.pictures import encode_pictures

_MOST_CHANNELS = 8  # that are not suspect


def may_be_left_out(spec: Spec, key: str) -> bool:
    return isinstance(spec, CropBox) or all(
        column.optional if column.is_list else column.variable or column.default is not None
        for column in spec.columns(key).values()
    )


@functools.singledispatch
def stored_columns(spec: Spec, key: str, rows: Any) -> dict[str, Flat]:
    """By name. It raises `BadItemError` for a row."""
    leaf, flat = innermost(spec), flatten(spec, rows)
    return {key: flat, **(_named_sizes(spec, leaf, rows) if isinstance(leaf, Raw) else {})}


@functools.singledispatch
def flatten(spec: Spec, items: Any) -> Flat:
    """A Feature for each item, or for a feature list its steps."""
    raise TypeError(f"{spec!r:.200} cannot be written. Leave it out of features=")


@flatten.register
def _payload(spec: Payload, items: Any) -> Flat:
    raise TypeError("a Payload is a whole record. Pass its bytes, or a list of them, for the dict")


@flatten.register(Computed)
@flatten.register(CropBox)
def _computed(spec: Spec, items: Any) -> Flat:
    """The spec does not read it back, but the user may want to."""
    return column_of(items)


@flatten.register
def _fixed(spec: Fixed, items: Any) -> Flat:
    absent = np.array([item is None for item in items] if isinstance(items, list) else [], bool)
    if absent.any():
        if spec.default is None:
            refuse(absent, ValueError(f"it is None, but {spec!r:.200} has no default"))
        with within(edges := edges_of(~absent)):
            flat = flatten(spec, [item for item in items if item is not None])
        return flat.joined(edges)._replace(absent=absent)
    if isinstance(spec, Numbered):
        return _words(spec, items)
    width, kind = math.prod(spec.shape), kind_of(spec.dtype)
    if not isinstance(spec.dtype, torch.dtype):
        flat = _strings(items, spec.dtype is str)
        refuse(np.diff(flat.all_edges) != width, ValueError(f"{spec!r} needs {width} string(s)"))
        return flat
    values = stacked(items, spec.shape, spec.dtype)
    with within(width):
        _, stored = flat_array(exact := as_array(values), kind)
        if spec.dtype == torch.float64:
            is_rounded = (stored != exact.ravel()) & ~np.isnan(stored)
            refuse(
                is_rounded, ValueError("a list of floats would round it. Use Raw in place of Fixed")
            )
    return Flat(kind, stored, len(values), width)


def _strings(items: Any, is_text: bool = False) -> Flat:
    flat = flat_rows(list(items), Kind.BYTES)
    for number, value in enumerate(flat.values if is_text else ()):
        if not isinstance(value, str):
            with within(flat.edges), blaming(number):
                bytes(value).decode()
    return flat


def _words(spec: Numbered, items: Any) -> Flat:
    """Strings are stored as they are, and numbers as the words that they stand for."""
    words, known = spec.vocabulary.words, spec.vocabulary.native
    if isinstance(items, list) and all(isinstance(item, STRINGS) for item in items):
        listed = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
        is_unknown = np.array([known.number_of(word) < 0 for word in listed], bool)
        refuse(is_unknown, ValueError(f"it is not among the words of {spec!r:.200}"))
        return Flat(Kind.BYTES, listed, len(listed), 1)
    numbers = stacked(items, (), torch.int64).numpy()
    is_hashed = (numbers < 0) | (numbers >= len(words))
    absent = is_hashed & (numbers == spec.default)
    advice = "To store the numbers themselves, give it Fixed(torch.int64) in features="
    refuse(is_hashed & ~absent, ValueError(f"its number stands for no one word. {advice}"))
    listed = [words[number] for number in numbers[~absent].tolist()]
    return Flat(Kind.BYTES, listed, len(numbers), edges_of(~absent), absent)


@flatten.register
def _repeated(spec: Repeated, rows: Any) -> Flat:
    items, offsets = split(rows)
    if (length := getattr(spec, "length", None)) is not None:
        refuse(np.diff(offsets) != length, ValueError(f"it must have {length} items"))
    with within(offsets):
        flat = flatten(spec.item, items)
        if isinstance(spec, FeatureList):
            return flat._replace(steps=offsets)
        if flat.absent is not None:
            refuse(flat.absent, ValueError("one of its items is missing, which a list cannot show"))
    return flat.joined(offsets)


def arrays_of(items: Any, sizes: list[int | None], dtype: torch.dtype) -> list[torch.Tensor]:
    """Each item, checked."""
    arrays = []
    for number, item in enumerate(items):
        with blaming(number):
            if (array := as_tensor(item)).shape == (0,):  # as an empty list says nothing more
                array = array.reshape([size or 0 for size in sizes] if None in sizes else 0)
            require_shape(array.shape, sizes)
            arrays.append(cast(array, dtype))
    return arrays


@flatten.register
def _raw(spec: Raw, items: Any) -> Flat:
    sizes = spec.last_sizes()
    if isinstance(items, list) and items and all(isinstance(item, bytes) for item in items):
        unit = math.prod(size for size in sizes if size is not None) * spec.dtype.itemsize
        lengths = np.array(list(map(len, items)))
        is_wrong = lengths % unit != 0 if None in sizes else lengths != unit
        refuse(is_wrong, ValueError(f"its number of bytes does not fit {spec!r}"))
        return Flat(Kind.BYTES, items, len(items), 1)
    if None not in sizes:
        whole = stacked(items, spec.shape, spec.dtype)
        rows = bytes_of(whole).reshape(len(whole), math.prod(spec.shape) * spec.dtype.itemsize)
        return Flat(Kind.BYTES, rows, len(rows), 1)
    arrays = arrays_of(items, _sizes_of(spec, items), spec.dtype)
    return Flat(Kind.BYTES, list(map(bytes_of, arrays)), len(arrays), 1)


def _sizes_of(spec: Raw, items: Any) -> list[int | None]:
    """A lone name without a spec of its own may stand for any number of sizes."""
    if len(spec.shape) == 1 and isinstance(spec.shape[0], str) and len(spec.last_sizes()) == 1:
        return [None] * (as_tensor(items[0]).ndim if len(items) else 1)
    return spec.last_sizes()


def _named_sizes(spec: Spec, raw: Raw, rows: Any) -> dict[str, Flat]:
    """The features from which a `Raw` takes sizes. A record's items must agree on those."""
    helpers, items, offsets = raw.helpers(), rows, np.arange(len(rows) + 1)
    while helpers and isinstance(spec, Repeated):
        (items, inner), spec = split(items), spec.item
        offsets = inner[offsets]
    if not helpers or (isinstance(items, list) and any(isinstance(x, bytes) for x in items)):
        return {}
    rank = len(_sizes_of(raw, items))
    shapes = np.array([as_tensor(item).shape for item in items], np.int64).reshape(-1, rank)
    widths = [helpers[size].width if isinstance(size, str) else 1 for size in raw.shape]
    edges = edges_of(np.array([rank] if len(widths) == 1 else widths))
    found: dict[str, Any] = {}
    for place, name in enumerate(raw.shape):
        if isinstance(name, str):
            own = shapes[:, edges[place] : edges[place + 1]]
            firsts = np.concatenate([own, np.zeros((1, own.shape[1]), np.int64)])[offsets[:-1]]
            firsts = found.setdefault(name, firsts)
            with within(offsets):
                differs = (own != firsts.repeat(np.diff(offsets), axis=0)).any(1)
                refuse(differs, ValueError(f"it has several sizes where {name!r} gives one"))
    return {name: Flat(Kind.INT64, x.ravel(), len(x), x.shape[1]) for name, x in found.items()}


@flatten.register
def _serialized(spec: Serialized, items: Any) -> Flat:
    messages = []
    for number, item in enumerate(items):
        with blaming(number):
            if isinstance(spec.dtype, torch.dtype):
                array = cast(as_tensor(item), spec.dtype)
                name, shape = bare_name(spec.dtype), tuple(array.shape)
                data = bytes_of(array).tobytes()
            else:
                name, shape = "string", np.shape(np.array(item, object))
                data = _strings([item], spec.dtype is str).values
            sizes = shape if spec.shape is None else spec.shape
            if len(shape) != len(sizes) or any(
                b not in (-1, a) for a, b in zip(shape, sizes, strict=True)
            ):
                raise ValueError(f"it has the shape {tuple(shape)}, where {sizes} is declared")
            messages.append(serialize_tensor(name, shape, data))
    return Flat(Kind.BYTES, messages, len(messages), 1)


@flatten.register
def _picture(spec: Picture, items: Any) -> Flat:
    if spec.stored is None:
        files = encode_pictures(spec, list(items))
        return Flat(Kind.BYTES, files, len(files), 1)
    return flatten(spec.stored, _as_stored(spec, items))


@flatten.register
def _timeline(spec: Timeline, items: Any) -> Flat:
    """A file's bytes stay as they are. Samples become a WAV of floats."""
    files = []
    for number, item in enumerate(items):
        with blaming(number):
            if isinstance(item, bytes):
                try:
                    spec.open(item)
                except BadMediaError as error:
                    raise ValueError(f"it is not usable {spec.noun}: {error}") from None
            elif not (isinstance(spec, Audio) and spec.sample_rate):
                raise TypeError(f"{spec!r} takes a file's bytes; only an Audio with a rate encodes")
            else:
                require_shape((samples := as_tensor(item)).shape, spec.last_sizes())
                if samples.ndim == 2 and samples.shape[1] > max(len(samples), _MOST_CHANNELS):
                    raise ValueError("it must be [samples, channels]. Transpose it")
                if not (samples.is_floating_point() and (samples.abs() <= 1).all()):
                    raise ValueError("its samples must be floats in [-1, 1]")
                item = encode_wav(samples.float().numpy(), spec.sample_rate)
            files.append(item)
    return Flat(Kind.BYTES, files, len(files), 1)


def _as_stored(spec: Picture, items: Any) -> Any:
    """Channels first, in the layout of the tensor that the picture is over."""
    if spec.is_planar:
        return items
    if is_array(items):
        return as_tensor(items).movedim(1, -1) if items.ndim == 4 else items
    return [as_tensor(item).movedim(0, -1) if item.ndim == 3 else item for item in items]


@stored_columns.register
def _pictures(spec: Picture, key: str, rows: Any) -> dict[str, Flat]:
    if spec.stored is None:
        return {key: flatten(spec, rows)}
    return stored_columns(spec.stored, key, _as_stored(spec, rows))


@stored_columns.register
def _partitioned(spec: Partitioned, key: str, rows: Any) -> dict[str, Flat]:
    steps = None
    if spec.in_lists:
        rows, steps = split(rows)
    with within(1 if steps is None else steps):
        (items, offsets), found = split(rows), {}
        for encoding, source in spec.partitions:
            with within(offsets):
                items, inner = split(items)
                if not isinstance(source, str):
                    refuse(
                        np.diff(inner) != source, ValueError(f"its rows must have {source} items")
                    )
            if isinstance(source, str):
                found[source] = _partition(encoding, inner, offsets)
            offsets = inner[offsets]
        with within(offsets):
            found[spec.values_key] = flatten(spec.values.item, items).joined(offsets)
    return {name: flat._replace(steps=steps) for name, flat in found.items()}


def _partition(encoding: str, inner: Any, offsets: Any) -> Flat:
    """Record r has the runs from `offsets[r]` on, and run n the items from `inner[n]` on."""
    counts, lengths = np.diff(offsets), np.diff(inner)
    if encoding == "RowLengths":
        return Flat(Kind.INT64, lengths, len(counts), offsets)
    if encoding == "ValueRowIds":
        ids = ranges(0 * counts, counts).repeat(lengths)
        return Flat(Kind.INT64, ids, len(counts), inner[offsets])
    counts = counts + (encoding == "RowSplits")
    runs = ranges(offsets[:-1] + (encoding == "RowLimits"), counts)
    values = inner[runs] - inner[offsets[:-1]].repeat(counts)
    return Flat(Kind.INT64, values, len(counts), edges_of(counts))


@stored_columns.register
def _sparse(spec: Sparse, key: str, rows: Any) -> dict[str, Flat]:
    whole = torch.stack(rows) if isinstance(rows, list) else as_tensor(rows)
    if whole.shape[1:] != spec.shape:
        raise BadItemError(0, ValueError(f"it has the shape {whole.shape[1:]}, not {spec.shape}"))
    whole = whole.to_sparse().coalesce()
    owners, *indices = whole.indices().numpy()
    offsets = edges_of(np.bincount(owners, minlength=len(whole)))
    with within(offsets):
        values = flatten(VarLen(spec.dtype).item, whole.values()).joined(offsets)
    listed = (Flat(Kind.INT64, own.copy(), len(whole), offsets) for own in indices)
    return {**dict(zip(spec.index_keys, listed, strict=True)), spec.values_key: values}
