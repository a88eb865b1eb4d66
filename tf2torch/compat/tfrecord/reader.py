"""Generators of records as dicts of NumPy arrays."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from tf2torch.compat.tfrecord._extract import (
    Deferred,
    Description,
    Extractor,
    Record,
    Unparsed,
    decode,
)
from tf2torch.compat.tfrecord._payloads import Shard, payloads
from tf2torch.compat.tfrecord.iterator_utils import sample_iterators

__all__ = [
    "example_loader",
    "multi_tfrecord_loader",
    "sequence_loader",
    "tfrecord_iterator",
    "tfrecord_loader",
]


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
    located = payloads(data_path, index_path, shard, compression_type)
    if isinstance(description, Deferred):
        extractor = Extractor(description.description)
        yield from (Unparsed(payload, where, extractor) for payload, where in located)
    else:
        yield from Extractor(description).examples(located)


def sequence_loader(
    data_path: Any,
    index_path: Any,
    context_description: Description = None,
    features_description: Description = None,
    shard: Shard = None,
    compression_type: str | None = None,
) -> Iterator[tuple[Record, Record]]:
    """SequenceExamples, as (context, feature lists)."""
    context, steps = Extractor(context_description), Extractor(features_description)
    for payload, where in payloads(data_path, index_path, shard, compression_type):
        features, lists = decode(payload, where)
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
