"""A map-style view of a dataset, for samplers and `random_split`."""

import operator
import warnings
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
        return self._look_up([index], joined=False)[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        fetcher = direct_fetcher(self)
        if fetcher is None or not is_library_collate(fetcher.collate_fn):
            return self._look_up(indices, joined=False)
        pipeline = self._pipeline
        if pipeline.has_plain_rows(pipeline.assemble.parser):
            return as_rows(*self._look_up(indices, joined=True)) if len(indices) else []
        return list(map(as_record, self._look_up(indices, joined=False)))

    def _look_up(self, indices: Sequence[int], joined: bool) -> list[Any]:
        """Each record, or if `joined` one batch of them all."""
        pipeline, size = self._pipeline, len(self)
        pipeline.confine()
        ids = np.fromiter(map(operator.index, indices), np.int64, len(indices))
        if len(ids) and not -size <= ids.min() <= ids.max() < size:
            raise IndexError(f"an index is out of range for {size} records: {ids.tolist()!r:.100}")
        if not len(ids):
            return []
        bench, epoch = Workbench(0), self.__tf2torch__.chosen.latest()
        as_batch = pipeline.options.batch_size is not None and bool(pipeline.transforms())
        material = self._material(ids % size, bench)
        bounds = [0, len(ids)] if joined else list(range(len(ids) + 1))
        squeeze = not (as_batch or joined)
        task = Task(material, range(len(bounds) - 1), bounds, epoch, squeeze, keep_steps=True)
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
        if not self._warned:
            self._warned = True
            warnings.warn(
                "Each look-up in a compressed file inflates it from its start. Iterate over the "
                "dataset with shuffle=True instead, or raise shuffle_buffer_mb until it all fits.",
                stacklevel=3,
            )
        return pipeline.material_of(ids, bench)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_inflated": None}
