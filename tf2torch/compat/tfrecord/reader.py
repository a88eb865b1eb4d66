"""Generators of records as dicts of NumPy arrays."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tf2torch.compat.tfrecord._payloads import Shard, payloads
from tf2torch.compat.tfrecord.iterator_utils import sample_iterators
from tf2torch.errors import Place
from tf2torch.native import Kind, _core, name_to_bytes, name_to_text
from tf2torch.schema.survey import not_an_example, suggest

__all__ = [
    "example_loader",
    "multi_tfrecord_loader",
    "sequence_loader",
    "tfrecord_iterator",
    "tfrecord_loader",
]

Description = Iterable[str] | Mapping[str, str | None] | None
Record = dict[str, Any]

KINDS = {"byte": Kind.BYTES, "float": Kind.FLOAT, "int": Kind.INT64}
_DTYPES: dict[int, Any] = {Kind.FLOAT: np.dtype(np.float32), Kind.INT64: np.dtype(np.int64)}


class _Extractor:
    def __init__(self, description: Description) -> None:
        types = (
            description if isinstance(description, Mapping) else dict.fromkeys(description or ())
        )
        self._wanted = [
            (key, name_to_bytes(key), KINDS[t].value if t else 0) for key, t in types.items()
        ]

    def __call__(self, stored: dict[bytes, Any], where: Place, lists: bool = False) -> Record:
        record = {}
        for key, name, kind in self._wanted or [(name_to_text(name), name, 0) for name in stored]:
            if (found := stored.get(name)) is None:
                hint = suggest(key, map(name_to_text, stored))
                raise KeyError(f"{where}: feature {key!r} is missing. {hint}")
            if lists:
                record[key] = [_value(step, kind, key, where) for step in found]
            else:
                record[key] = _value(found, kind, key, where)
        return record


def _value(feature: tuple[int, Any], wanted: int, key: str, where: Place) -> Any:
    kind, values = feature
    if wanted and kind and kind != wanted:
        names = {int(number): name for name, number in KINDS.items()}
        raise TypeError(f"{where}: feature {key!r} is {names[kind]!r}, not {names[wanted]!r}.")
    if (dtype := _DTYPES.get(kind or wanted)) is not None:
        # Not frombuffer, which keeps a memoryview a feature for the garbage collector to walk.
        return np.ndarray(len(values) // dtype.itemsize, dtype, values if kind else None)
    if len(values) == 1:
        return values[0]
    # NumPy's bytes type drops trailing NULs.
    return np.array(values, object if any(value.endswith(b"\0") for value in values) else bytes)


def _decoded(*source: Any) -> Iterator[tuple[dict[bytes, Any], dict[bytes, Any], Place]]:
    for payload, where in payloads(*source):
        try:
            features, lists = _core.decode_record(payload)
        except ValueError:
            raise not_an_example(where) from None
        yield features, lists, where


def tfrecord_iterator(
    data_path: Any, index_path: Any = None, shard: Shard = None, compression_type: str | None = None
) -> Iterator[memoryview]:
    """The serialized records."""
    for payload, _ in payloads(data_path, index_path, shard, compression_type):
        yield memoryview(payload)


def example_loader(
    data_path: Any,
    index_path: Any,
    description: Description = None,
    shard: Shard = None,
    compression_type: str | None = None,
) -> Iterator[Record]:
    """Examples. `description` lists the names to read, or maps them to "int", "float" or "byte"."""
    extract = _Extractor(description)
    for features, _, where in _decoded(data_path, index_path, shard, compression_type):
        yield extract(features, where)


def sequence_loader(
    data_path: Any,
    index_path: Any,
    context_description: Description = None,
    features_description: Description = None,
    shard: Shard = None,
    compression_type: str | None = None,
) -> Iterator[tuple[Record, Record]]:
    """SequenceExamples, as (context, feature lists)."""
    context, steps = _Extractor(context_description), _Extractor(features_description)
    for features, lists, where in _decoded(data_path, index_path, shard, compression_type):
        yield context(features, where), steps(lists, where, lists=True)


def tfrecord_loader(
    data_path: Any,
    index_path: Any,
    description: Description = None,
    shard: Shard = None,
    sequence_description: Description = None,
    compression_type: str | None = None,
) -> Iterator[Any]:
    """SequenceExamples if there is a `sequence_description`, and otherwise Examples."""
    if sequence_description is None:
        return example_loader(data_path, index_path, description, shard, compression_type)
    return sequence_loader(
        data_path, index_path, description, sequence_description, shard, compression_type
    )


def multi_tfrecord_loader(
    data_pattern: str,
    index_pattern: str | None,
    splits: Mapping[str, float],
    description: Description = None,
    sequence_description: Description = None,
    compression_type: str | None = None,
    infinite: bool = True,
    shard: Shard = None,
) -> Iterator[Any]:
    """Samples from the files `data_pattern.format(name)`, by each name's weight in `splits`."""
    loaders = [
        functools.partial(
            tfrecord_loader,
            data_pattern.format(name),
            None if index_pattern is None else index_pattern.format(name),
            description,
            shard,
            sequence_description,
            compression_type,
        )
        for name in splits
    ]
    return sample_iterators(loaders, list(splits.values()), infinite)
