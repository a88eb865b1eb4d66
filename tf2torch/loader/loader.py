"""`Loader`."""

import contextlib
import functools
import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tf2torch.dataset.base import BaseDataset, refuse_own_iter
from tf2torch.device.default import DeviceLike, as_device, choose_device
from tf2torch.device.transfer import Transfer
from tf2torch.engine.source import Items, Setup
from tf2torch.loader.base_loader import BaseLoader
from tf2torch.loader.check import check
from tf2torch.loader.foreign import ForeignSource
from tf2torch.loader.overlap import copied_in_loop, drawn_in_background, drawn_in_loop
from tf2torch.loader.sampler import LoaderProgress
from tf2torch.loader.start_method import ContextLike, as_context, choose_context, global_method_kept
from tf2torch.loader.workers import WorkerProcesses
from tf2torch.order.permutation import derive_salt
from tf2torch.runtime.arguments import flag, integer, optional_callable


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


class Loader(BaseLoader):
    """Yields batches on the device, preparing and copying the next ones meanwhile.

    Each pass is the next epoch, unless it is left after one batch. `state_dict()` and
    `load_state_dict(state)` save and restore the position.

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
        self._dataset, self._workers = source, integer("num_workers", num_workers, 0)
        self._context, self._check = as_context(multiprocessing_context), flag("check", check)
        self.device, self._prefetch = as_device(device), integer("prefetch", prefetch, 1)
        self._transform = optional_callable("transform", transform)
        refuse_own_iter(source, "Loader")
        if isinstance(source, BaseDataset):
            self.sampler = LoaderProgress(source.__tf2torch__.source, source.__tf2torch__)
        else:
            wants_workers = bool(self._workers or self._context)
            self.sampler = LoaderProgress(ForeignSource(source, wants_workers, self._check))
        self._idle: list[WorkerProcesses] = []  # those that the source keeps between passes
        self.stats = Stats()
        if self.sampler.source.has_state:
            self.state_dict = self.sampler.state_dict
            self.load_state_dict = self.sampler.load_state_dict

    def __getattr__(self, name: str) -> Any:
        if name in ("state_dict", "load_state_dict"):
            raise NoStateError(
                f"This Loader has no {name}(), because its source has none. Wrap a tf2torch "
                "dataset, or torchdata's StatefulDataLoader."
            )
        raise AttributeError(f"'Loader' object has no attribute {name!r}")

    def __repr__(self) -> str:
        device = "" if self.device is None else f", device='{self.device}'"
        options = f"epoch={self.epoch}, num_workers={self._workers}{device}"
        return f"Loader({options}) of {self._dataset!r:.2000}"

    def __iter__(self) -> Generator[Any, None, None]:
        # Nothing below runs before the first next(): Lightning calls iter() twice, and sets the
        # epoch afterwards.
        began = time.perf_counter()
        source, transfer = self.sampler.source, Transfer(choose_device(self.device))
        workers: list[WorkerProcesses] = []
        setup = Setup(
            pinned=transfer.budget if transfer.overlaps else None,
            start_workers=functools.partial(self._start, workers) if self._workers else None,
        )
        with global_method_kept():
            start = self.sampler.next_start()
            current = source.open(start.position, setup)

        def release_workers() -> None:
            is_drained = current.count is not None and current.next_step >= current.count
            while workers and is_drained and source.keeps_workers:
                self._idle.append(workers.pop())
            for each in workers:
                each.stop()

        try:
            items = current.items
            if source.runs_users_code and not workers:
                items = drawn_in_loop(items, transfer, 0 if source.is_in_step else self._prefetch)
            elif current.is_native and not workers and transfer.device.type != "cpu":
                items = copied_in_loop(items, transfer, self._prefetch)
            elif workers or not (current.is_light and transfer.device.type == "cpu"):
                items = drawn_in_background(items, transfer, self._prefetch, release_workers)
            yield from self.sampler.hand_over(start, current, self._timed(items, began))
        finally:
            for started in workers:
                started.close()

    def _start(
        self, workers: list[WorkerProcesses], may_use_tensorflow: bool, salt: tuple[int, ...]
    ) -> WorkerProcesses:
        if self._idle:
            workers.append(self._idle.pop())
            return workers[-1]
        context = choose_context(self._context, may_use_tensorflow)
        if self._check:
            check(self._dataset, multiprocessing_context=context)
        seed = derive_salt("workers", torch.initial_seed(), *salt)
        workers.append(WorkerProcesses(context, self._workers, self._dataset, seed))
        return workers[-1]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": []}

    def _timed(self, items: Items, began: float) -> Items:
        """Counts the time spent waiting for each batch, and then runs the device transform."""
        stats, asked = Stats(), began
        self.stats = stats
        with contextlib.closing(items):
            for step, batch in items:
                now = time.perf_counter()
                stats.waited += now - asked
                stats.first_batch = stats.first_batch or stats.waited
                stats.batches, stats.elapsed = stats.batches + 1, now - began
                self.stats = stats  # again, after a peek from inside the loop
                batch = self._transform(batch) if self._transform else batch
                yield step, batch
                del batch
                asked = time.perf_counter()
        stats.elapsed = time.perf_counter() - began
