"""A map-style view of a dataset, for samplers and `random_split`."""

import array
import contextlib
import os
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from tf2torch.engine.progress import Progress
from tf2torch.engine.sources.pipeline import Pipeline
from tf2torch.engine.stock.collating import as_record, as_rows, is_library_collate
from tf2torch.engine.stock.link import SharedProgress
from tf2torch.engine.tasks import Task
from tf2torch.engine.workbench import Workbench
from tf2torch.formats.records import Records
from tf2torch.hosts.torch_data import dataset_being_asked, direct_fetcher, fetch_in_progress
from tf2torch.order.epochs import Tally
from tf2torch.order.permutation import Ids
from tf2torch.schema.batch.collate import only_row
from tf2torch.schema.batch.nest import walk
from tf2torch.schema.batch.rows import count_rows


class _Reading:
    """One pass over a view. So long do the files stay open, and the random crops the same."""

    def __init__(self, progress: SharedProgress) -> None:
        start = progress.next_start()
        progress.report(start)
        self.epoch, self.bench = start.position.epoch, Workbench(0)
        self._epochs, self._tally, self._batch = progress.epochs, Tally(start, lambda: start), None
        self._epochs.begin(self._tally)

    def count(self, batch: Any, is_last: bool) -> None:
        """`batch` tells one batch from the next: a wrapper asks for each record by itself."""
        if batch is not self._batch:
            self._batch, self._tally.has_ended = batch, is_last
            self._tally.items += 1
            self._epochs.count(self._tally)

    def __del__(self) -> None:
        self._tally.is_open = False


# By a DataLoader's fetcher, which lasts for one pass, and then by view.
_readings: "weakref.WeakKeyDictionary[Any, dict[RecordView, _Reading]]" = (
    weakref.WeakKeyDictionary()
)
os.register_at_fork(after_in_child=_readings.clear)


@contextlib.contextmanager
def _index_errors_hidden() -> Iterator[None]:
    """A loop over a `Subset`, or any wrapper, would take one of the user's for the data's end."""
    try:
        yield
    except IndexError as error:
        raise RuntimeError(f"A function of this dataset raised IndexError: {error}") from error


class RecordView(Dataset[Any]):
    """Every record (or window) by its number, whatever the rank and the shuffle.

    A transform written for batches gets a batch of one. Under on_error="skip", a good record
    stands in for a damaged one. Each pass over it, by a DataLoader too, has new random crops.
    """

    def __init__(self, pipeline: Pipeline[Any], progress: Progress) -> None:
        self._pipeline, self._leader = pipeline, progress
        self.__tf2torch__ = SharedProgress(pipeline, progress)
        self._inflated: Records | None = None  # the whole store, if it is compressed and small
        self._warned = False

    def __len__(self) -> int:
        return self._pipeline.units.size

    def __repr__(self) -> str:
        features = list(self._pipeline.assemble.parser.schema.specs or ())
        return f"A map-style view of {self._pipeline.summary()} with the features {features!r:.400}"

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next one, which decides the random crops."""
        self._leader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The epoch, by which a resumed `StatefulDataLoader` gets the same random crops."""
        return {"version": 1, "epoch": self.__tf2torch__.epoch}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.__tf2torch__.set_epoch(state["epoch"])

    def __iter__(self) -> Iterator[Any]:
        """Without this, Python would take any `IndexError` for the end."""
        reading, size = _Reading(self.__tf2torch__), len(self)
        for index in range(size):
            (item,) = self._look_up([index], reading.epoch, reading.bench)
            reading.count(object(), index == size - 1)
            yield item

    def __getitem__(self, index: int) -> Any:
        return self._look_up([index], *self._epoch_and_bench())[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        if (asked := dataset_being_asked()) is not None and asked is not self:
            return [asked[index] for index in indices]
        if not len(indices):
            return []
        pipeline, fetcher = self._pipeline, direct_fetcher(self)
        epoch, bench = self._epoch_and_bench()
        if fetcher is None or not is_library_collate(fetcher.collate_fn):
            return self._look_up(indices, epoch, bench)
        if not pipeline.has_plain_rows(pipeline.assemble.parser):
            return list(map(as_record, self._look_up(indices, epoch, bench)))
        task = self._task(indices, epoch, bench, [0, len(indices)], squeeze=False)
        with _index_errors_hidden():
            (batch,) = pipeline.start(task, bench)
        return as_rows(batch)

    def _epoch_and_bench(self) -> tuple[int, Workbench]:
        """Those of the DataLoader's pass in which this look-up is made, if it is."""
        if (fetch := fetch_in_progress()) is None:
            return self.__tf2torch__.epoch, Workbench(0)
        fetcher, batch = fetch
        by_view = _readings.setdefault(fetcher, {})
        reading = by_view.get(self) or by_view.setdefault(self, _Reading(self.__tf2torch__))
        reading.count(batch, isinstance(batch, list) and len(batch) >= len(self))
        return reading.epoch, reading.bench

    def _task(
        self, indices: Sequence[int], epoch: int, bench: Workbench, bounds: list[int], squeeze: bool
    ) -> Task[Any]:
        self._pipeline.confine()
        size, ids = len(self), np.frombuffer(array.array("q", list(indices)), np.int64)
        if ids.view(np.uint64).max() >= size:  # where negative ones are large too
            if not -size <= ids.min() <= ids.max() < size:
                shown = f"{ids.tolist()!r:.100}"
                raise IndexError(f"an index is out of range for {size} records: {shown}")
            ids = ids % size
        steps = range(len(bounds) - 1)
        with _index_errors_hidden():
            material = self._material(ids, epoch, bench)
        return Task(material, steps, bounds, epoch, squeeze, keep_steps=True)

    def _look_up(self, indices: Sequence[int], epoch: int, bench: Workbench) -> list[Any]:
        pipeline = self._pipeline
        as_batch = pipeline.options.batch_size is not None and bool(pipeline.transforms())
        task = self._task(indices, epoch, bench, list(range(len(indices) + 1)), not as_batch)
        with _index_errors_hidden():
            items = [item for _, item in pipeline.execute([task], bench)]
        if not as_batch:
            return items
        count_rows(items[0], "the transform's result")
        return [walk(lambda one, _: only_row(one[0], None), [x], columns=True) for x in items]

    def _material(self, ids: Ids, epoch: int, bench: Workbench) -> Any:
        pipeline, store = self._pipeline, self._pipeline.store
        if not store.access.has_streams:

            def quick() -> Any:
                return store.quick_look_ups(store.threads)

            if len(ids) == 1 or not (look_up := bench.keep(store, quick)):
                return pipeline.material_of(ids, epoch, bench)
            spans = pipeline.spans_of(ids, epoch)
            return pipeline.assemble.prepare(spans, look_up(spans.records), bench)
        budget = pipeline.units.read_budget(shuffled=True)
        if self._inflated is None and store.access.total_size <= budget:
            everything = np.arange(store.pieces[:, 2].sum())
            (self._inflated,) = store.read(iter([everything]), bench.pools, budget)
        if self._inflated is not None:
            spans = pipeline.spans_of(ids, epoch)
            return pipeline.assemble.prepare(spans, self._inflated[spans.records], bench)
        if not (self._warned or store.keeps_copies()):
            self._warned = True
            warnings.warn(
                "Each look-up in a compressed file inflates it from its start. Iterate over the "
                "dataset with shuffle=True instead, or raise shuffle_buffer_mb or cache_mb until "
                "it all fits, inflated.",
                stacklevel=3,
            )
        return pipeline.material_of(ids, epoch, bench)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_inflated": None}
