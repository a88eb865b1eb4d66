"""A map-style view of a dataset, for samplers and `random_split`."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from tf2torch.dataset.base import FeedDataset
from tf2torch.dataset.engine import run_tasks
from tf2torch.dataset.feed import PlannedFeed
from tf2torch.dataset.record_feed import RecordFeed
from tf2torch.dataset.tasks import Task
from tf2torch.dataset.workbench import Workbench
from tf2torch.order.permutation import Ids
from tf2torch.schema.collate import only_row
from tf2torch.schema.rows import count_rows
from tf2torch.tf.confine import confine_if_worker


class RecordView(Dataset[Any]):
    """Every record (or window) by its number, whatever the rank and the shuffle.

    A transform written for batches gets a batch of one. Under on_error="skip", a good record
    stands in for a damaged one.
    """

    def __init__(self, dataset: FeedDataset, feed: PlannedFeed) -> None:
        self._dataset, self._feed = dataset, feed
        self._everything: Any = None
        self._warned = False

    def __len__(self) -> int:
        return self._feed.size

    def set_epoch(self, epoch: int) -> None:
        """Changes the random crops."""
        self._dataset.set_epoch(epoch)

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        dataset, size = self._dataset, len(self)
        confine_if_worker(dataset._options.transforms.use_tensorflow)
        ids = np.array([operator.index(index) for index in indices], np.int64)
        if ((ids < -size) | (ids >= size)).any():
            raise IndexError(f"an index is out of range for {size} records: {ids.tolist()!r:.100}")
        if not len(ids):
            return []
        bench = Workbench(0)
        bounds = list(range(len(ids) + 1))
        task = Task(
            self._rows(ids % size, bench), bounds[:-1], bounds, dataset._epoch.latest(), True
        )
        as_batch = dataset.batch_size is not None and dataset._has_user_code
        items = [item for _, item in run_tasks(self._feed, [task], bench, not as_batch)]
        items = [dataset._transform(item) for item in items]
        if not as_batch:
            return items
        count_rows(items[0], "the transform's result")
        return [_first_row(item) for item in items]

    def _rows(self, ids: Ids, bench: Workbench) -> Any:
        feed = self._feed
        if not isinstance(feed, RecordFeed) or not feed.catalog.is_stream.any():
            return feed.rows_at(ids, bench)
        if self._everything is None and feed.catalog.bytes.sum() <= feed.buffer_bytes:
            self._everything = feed.rows_at(np.arange(feed.size), bench)
        if self._everything is not None:
            return self._everything[ids]
        if not self._warned:
            self._warned = True
            warnings.warn(
                "Each look-up in a compressed file inflates it from its start. Iterate over the "
                "dataset with shuffle=True instead, or raise shuffle_buffer_mb until it all fits.",
                stacklevel=3,
            )
        return feed.rows_at(ids, bench)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_everything": None}


def _first_row(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _first_row(value) for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map(_first_row, batch))
    return only_row(batch, None)
