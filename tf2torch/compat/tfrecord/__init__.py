"""Stands in for the `tfrecord` package, version 1.14: `from tf2torch.compat import tfrecord`.

docs/migration.md lists the differences.
"""

from tf2torch.compat.tfrecord import iterator_utils, reader, tools, torch, writer
from tf2torch.compat.tfrecord.iterator_utils import cycle, sample_iterators, shuffle_iterator
from tf2torch.compat.tfrecord.reader import (
    example_loader,
    multi_tfrecord_loader,
    sequence_loader,
    tfrecord_iterator,
    tfrecord_loader,
)
from tf2torch.compat.tfrecord.writer import TFRecordWriter

__all__ = [
    "TFRecordWriter",
    "cycle",
    "example_loader",
    "iterator_utils",
    "multi_tfrecord_loader",
    "reader",
    "sample_iterators",
    "sequence_loader",
    "shuffle_iterator",
    "tfrecord_iterator",
    "tfrecord_loader",
    "tools",
    "torch",
    "writer",
]
