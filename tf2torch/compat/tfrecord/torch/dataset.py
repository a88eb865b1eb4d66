"""Iterable datasets that divide their records among ranks and workers."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, default_collate, get_worker_info

from tf2torch.compat.tfrecord._extract import Deferred, Description
from tf2torch.compat.tfrecord._payloads import Shard
from tf2torch.compat.tfrecord.iterator_utils import shuffle_iterator
from tf2torch.compat.tfrecord.reader import multi_tfrecord_loader, tfrecord_loader
from tf2torch.compat.tfrecord.torch import _collate  # noqa: F401  # it registers itself
from tf2torch.engine.stock.collating import as_record, is_library_collate
from tf2torch.hosts.torch_data import batch_being_fetched, direct_fetcher
from tf2torch.ranks.resolve import Ranks
from tf2torch.runtime.lifeline import follow_parent
from tf2torch.runtime.slots import worker_slot

__all__ = ["MultiTFRecordDataset", "TFRecordDataset"]


class _Sharded(IterableDataset[Any]):
    description: Description
    sequence_description: Description

    def __init__(
        self, shuffle_queue_size: int | None, transform: Callable[[Any], Any] | None, ranks: Ranks
    ) -> None:
        self.shuffle_queue_size, self.transform, self._ranks = shuffle_queue_size, transform, ranks

    def _records(self, description: Any, shard: Shard) -> Iterator[Any]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        follow_parent()
        self._ranks.refuse_second_sharding()
        (rank, world), (worker, workers) = self._ranks.resolve(), worker_slot()[:2]
        if info := get_worker_info():
            np.random.seed(info.seed % 2**32)
        fetcher = direct_fetcher(self)
        is_private = fetcher and fetcher.auto_collation and is_library_collate(fetcher.collate_fn)
        is_table = not self.transform and self.sequence_description is None
        defers = is_private and is_table and fetcher.collate_fn is default_collate
        records = self._records(
            Deferred(self.description) if defers else self.description,
            (rank * workers + worker, world * workers) if info or world > 1 else None,
        )
        if self.shuffle_queue_size:
            records = shuffle_iterator(records, self.shuffle_queue_size)
        if self.transform:  # unlike map, this lets no StopIteration of the user's pass for the end
            records = (self.transform(record) for record in records)
        if self._ranks.is_guessed:
            records = itertools.chain.from_iterable(self._checked_after_a_peek(records))
        return map(as_record, records) if is_private and not defers else records

    def _checked_after_a_peek(self, records: Iterator[Any]) -> Iterator[Iterator[Any]]:
        yield itertools.islice(records, batch_being_fetched() or 1)
        self._ranks.refuse_doubt()
        if (world := self._ranks.resolve()[1]) > 1 and self._ranks.given == (None, None):
            raise ValueError(
                f"There are {world} ranks, and a program written for tfrecord may already give "
                "each its own files. If this one does, pass rank=0, world_size=1. To divide these "
                f"files' records among the ranks, pass world_size={world}."
            )
        yield records


class TFRecordDataset(_Sharded):
    """The records of one file, as dicts of NumPy arrays."""

    def __init__(
        self,
        data_path: Any,
        index_path: Any,
        description: Description = None,
        shuffle_queue_size: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        sequence_description: Description = None,
        compression_type: str | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        super().__init__(shuffle_queue_size, transform, Ranks(rank, world_size))
        self.description, self.sequence_description = description, sequence_description
        self.compression_type = compression_type
        self.data_path, self.index_path = data_path, index_path

    def _records(self, description: Any, shard: Shard) -> Iterator[Any]:
        return tfrecord_loader(
            self.data_path,
            self.index_path,
            description,
            shard,
            self.sequence_description,
            self.compression_type,
        )


class MultiTFRecordDataset(_Sharded):
    """Samples from several files by weight, for ever unless `infinite` is False."""

    def __init__(
        self,
        data_pattern: str,
        index_pattern: str | None,
        splits: Mapping[str, float],
        description: Description = None,
        shuffle_queue_size: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        sequence_description: Description = None,
        compression_type: str | None = None,
        infinite: bool = True,
        *,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        super().__init__(shuffle_queue_size, transform, Ranks(rank, world_size))
        self.description, self.sequence_description = description, sequence_description
        self.compression_type = compression_type
        self.data_pattern, self.index_pattern = data_pattern, index_pattern
        self.splits, self.infinite = splits, infinite

    def _records(self, description: Any, shard: Shard) -> Iterator[Any]:
        return multi_tfrecord_loader(
            self.data_pattern,
            self.index_pattern,
            self.splits,
            description,
            self.sequence_description,
            self.compression_type,
            self.infinite,
            shard,
        )
