"""`Loader`."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tf2torch.dataset.base import FeedDataset
from tf2torch.device.check import explain_worker_failure
from tf2torch.device.choose import DeviceLike, as_device, choose_device
from tf2torch.device.foreign import ForeignSource
from tf2torch.device.prefetch import Prefetcher
from tf2torch.device.progress import Progress
from tf2torch.device.sources import FeedSource, Items, PipelineSource, Source, WorkerOptions
from tf2torch.device.start_method import ContextLike, as_context, global_method_kept
from tf2torch.device.transfer import Transfer
from tf2torch.runtime.arguments import flag, integer, optional_callable
from tf2torch.tf.dataset import TFDataset


@dataclass
class Stats:
    """The latest pass, so far. Times are in seconds."""

    batches: int = 0
    elapsed: float = 0.0
    waited: float = 0.0  # for data, in next()
    first_batch: float = 0.0  # the part of `waited` that starting took

    @property
    def wait_fraction(self) -> float:
        """Near 0 when loading keeps up with training."""
        return self.waited / self.elapsed if self.elapsed else 0.0


class NoStateError(TypeError, AttributeError):
    """Also an AttributeError, so that Lightning, which asks `hasattr`, saves no state."""


class Loader:
    """Yields batches on the device, preparing and copying the next ones meanwhile.

    Each complete pass moves on to the next epoch. `state_dict()` and `load_state_dict(state)`
    save and restore the position.

    >>> for epoch in range(10):
    ...     for batch in loader:
    ...         loss = model(batch["x"])

    Args:
        source: A tf2torch dataset, or any iterable of batches, such as a DataLoader.
        device: By default this rank's accelerator, or the CPU if there is none.
        num_workers: Processes for the dataset's `transform`. Parsing needs none.
        prefetch: Batches to keep ready on the device.
        transform: Called on each batch, on the device, in the training process.
        multiprocessing_context: By default the global start method, or "forkserver" if that
            is "fork" and TensorFlow has run.
        check: Whether to run `tf2torch.check` before workers start.
    """

    state_dict: Callable[[], dict[str, Any]]
    load_state_dict: Callable[[Mapping[str, Any]], None]

    def __init__(
        self,
        source: Any,
        *,
        device: DeviceLike = None,
        num_workers: int = 0,
        prefetch: int = 2,
        transform: Callable[[Any], Any] | None = None,
        multiprocessing_context: ContextLike = None,
        check: bool = True,
    ) -> None:
        count = integer("num_workers", num_workers, 0)
        workers = WorkerOptions(count, as_context(multiprocessing_context), flag("check", check))
        self._source: Source
        if isinstance(source, FeedDataset):
            self._source = FeedSource(source, workers)
        elif isinstance(source, TFDataset):
            self._source = PipelineSource(source, workers)
        else:
            self._source = ForeignSource(source, workers)
        self._device, self._prefetch = as_device(device), integer("prefetch", prefetch, 1)
        self._transform = optional_callable("transform", transform)
        self._sources_epoch = self._source.own_epoch()
        self._progress = self.sampler = Progress(self._source, self._sources_epoch)
        self.stats = Stats()
        if self._source.has_state:
            self.state_dict = self._progress.state_dict
            self.load_state_dict = self._progress.load_state_dict

    def __getattr__(self, name: str) -> Any:
        if name in ("state_dict", "load_state_dict"):
            raise NoStateError(
                f"This Loader has no {name}(), because its source has none. Wrap a tf2torch "
                "dataset, or torchdata's StatefulDataLoader."
            )
        raise AttributeError(f"'Loader' object has no attribute {name!r}")

    def __len__(self) -> int:
        return len(self._source.dataset)

    @property
    def epoch(self) -> int:
        return self._progress.epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next one. A position loaded for that epoch is kept."""
        self._progress.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        # Nothing below runs before the first next(): Lightning calls iter() twice, and sets the
        # epoch afterwards.
        began = asked = time.perf_counter()
        stats = self.stats = Stats()
        if (epoch := self._source.own_epoch()) != self._sources_epoch:
            self._sources_epoch = epoch
            self.set_epoch(epoch)
        if loaded := self._source.take_loaded():
            self._progress.move_to(loaded)
        transfer = Transfer(choose_device(self._device))
        progress, transform = self._progress, self._transform
        current = progress.begin()
        with global_method_kept():
            opened = self._source.open(
                current.start, transfer.pinned if transfer.overlaps else None
            )
        current.position_after = opened.position_after
        inline = opened.reads_ahead and transfer.device.type == "cpu"
        items: Any = opened.items
        if not inline:
            items = Prefetcher(_started(items, transfer), self._prefetch, opened.interrupt)
        try:
            with contextlib.closing(items):
                for step, batch in items:
                    batch = batch if inline else transfer.finish(batch)
                    now = time.perf_counter()
                    stats.waited += now - asked
                    stats.first_batch = stats.first_batch or stats.waited
                    stats.batches, stats.elapsed = stats.batches + 1, now - began
                    batch = transform(batch) if transform else batch
                    progress.hand_over(current, step + 1, step + 1 == opened.count)
                    opened.handed_over(step + 1)
                    yield batch
                    del batch
                    asked = time.perf_counter()
        except Exception as error:
            if opened.has_workers and (explained := explain_worker_failure(error)):
                raise explained from error
            raise
        stats.elapsed = time.perf_counter() - began
        progress.finish(current)


def _started(items: Items, transfer: Transfer) -> Generator[Any, None, None]:
    with contextlib.closing(items):
        transfer.enter_thread()
        for step, item in items:
            yield step, transfer.start(item)
