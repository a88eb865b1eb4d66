"""A map-style view of a dataset, for samplers and `random_split`."""

import array
import os
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from tf2torch.dataset.base import DatasetProgress
from tf2torch.dataset.fetching import as_record, as_rows, is_library_collate
from tf2torch.dataset.pipeline import Pipeline
from tf2torch.dataset.tasks import Task
from tf2torch.dataset.workbench import Workbench
from tf2torch.files.records import Records
from tf2torch.order.permutation import Ids
from tf2torch.runtime.caller import direct_fetcher
from tf2torch.schema.collate import only_row
from tf2torch.schema.nest import walk
from tf2torch.schema.rows import count_rows

# By a DataLoader's fetcher, which lasts for one pass: so long do the files stay open.
_benches: "weakref.WeakKeyDictionary[Any, Workbench]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_benches.clear)


def _bench_of(fetcher: Any) -> Workbench:
    if fetcher is None:
        return Workbench(0)
    return _benches.get(fetcher) or _benches.setdefault(fetcher, Workbench(0))


class RecordView(Dataset[Any]):
    """Every record (or window) by its number, whatever the rank and the shuffle.

    A transform written for batches gets a batch of one. Under on_error="skip", a good record
    stands in for a damaged one.
    """

    def __init__(self, pipeline: Pipeline[Any], progress: DatasetProgress) -> None:
        self._pipeline, self.__tf2torch__ = pipeline, progress
        self._inflated: Records | None = None  # the whole store, if it is compressed and small
        self._warned = False

    def __len__(self) -> int:
        return self._pipeline.units.size

    def __repr__(self) -> str:
        features = list(self._pipeline.assemble.parser.schema.specs or ())
        return f"A map-style view of {self._pipeline.summary()} with the features {features!r:.400}"

    def set_epoch(self, epoch: int) -> None:
        """Changes the random crops."""
        self.__tf2torch__.set_epoch(epoch)

    def __getitem__(self, index: int) -> Any:
        return self._look_up([index], Workbench(0))[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        if not len(indices):
            return []
        pipeline, fetcher = self._pipeline, direct_fetcher(self)
        bench = _bench_of(fetcher)
        if fetcher is None or not is_library_collate(fetcher.collate_fn):
            return self._look_up(indices, bench)
        if not pipeline.has_plain_rows(pipeline.assemble.parser):
            return list(map(as_record, self._look_up(indices, bench)))
        task = self._task(indices, bench, [0, len(indices)], squeeze=False)
        (batch,) = pipeline.start(task, bench)
        return as_rows(batch)

    def _task(
        self, indices: Sequence[int], bench: Workbench, bounds: list[int], squeeze: bool
    ) -> Task[Any]:
        self._pipeline.confine()
        size, ids = len(self), np.frombuffer(array.array("q", list(indices)), np.int64)
        if ids.view(np.uint64).max() >= size:  # where negative ones are large too
            if not -size <= ids.min() <= ids.max() < size:
                shown = f"{ids.tolist()!r:.100}"
                raise IndexError(f"an index is out of range for {size} records: {shown}")
            ids = ids % size
        steps, epoch = range(len(bounds) - 1), self.__tf2torch__.chosen.latest()
        return Task(self._material(ids, bench), steps, bounds, epoch, squeeze, keep_steps=True)

    def _look_up(self, indices: Sequence[int], bench: Workbench) -> list[Any]:
        pipeline = self._pipeline
        as_batch = pipeline.options.batch_size is not None and bool(pipeline.transforms())
        task = self._task(indices, bench, list(range(len(indices) + 1)), squeeze=not as_batch)
        items = [item for _, item in pipeline.execute([task], bench)]
        if not as_batch:
            return items
        count_rows(items[0], "the transform's result")
        return [walk(lambda one, _: only_row(one[0], None), [x], columns=True) for x in items]

    def _material(self, ids: Ids, bench: Workbench) -> Any:
        pipeline, store = self._pipeline, self._pipeline.store
        if not store.access.has_streams:
            return pipeline.material_of(ids, bench)
        budget = pipeline.units.read_budget(shuffled=True)
        if self._inflated is None and store.access.total_size <= budget:
            (self._inflated,) = store.read(iter([np.arange(store.pieces[:, 2].sum())]), 1, budget)
        if self._inflated is not None:
            spans = pipeline.units.spans(ids, None)
            return pipeline.assemble.prepare(spans, self._inflated[spans.records], bench)
        if not (self._warned or store.keeps_copies()):
            self._warned = True
            warnings.warn(
                "Each look-up in a compressed file inflates it from its start. Iterate over the "
                "dataset with shuffle=True instead, or raise shuffle_buffer_mb or cache_mb until "
                "it all fits, inflated.",
                stacklevel=3,
            )
        return pipeline.material_of(ids, bench)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_inflated": None}
