"""The stock DataLoader, and torchdata's, which is built on it."""

import weakref
from collections.abc import Callable
from typing import Any, Protocol

from torch.utils.data._utils import collate, worker
from torch.utils.data.dataloader import _BaseDataLoaderIter

from tf2torch.hosts.python import callers, require

_FETCHERS = "torch.utils.data._utils.fetch"
_DATASETS = "torch.utils.data.dataset"
_LOADERS = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader")

# How default_collate treats each type. Torch documents that one may add to it.
COLLATORS: dict[Any, Any] = collate.default_collate_fn_map
collate_by: Callable[..., Any] = collate.collate


def has_stock_collators(*kinds: type) -> bool:
    return all(COLLATORS[kind].__module__ == collate.__name__ for kind in kinds)


def _require_fetchers() -> None:
    names = "fetch possibly_batched_index auto_collation collate_fn drop_last"
    require("torch.utils.data", "_utils.fetch", names, "torch")
    require("torch.utils.data", "dataloader", "_reset _next_data", "torch")


def direct_fetcher(dataset: object) -> Any:
    """The DataLoader's fetcher, if no code of the user's stands between it and `dataset`.

    Ask from the dataset's `__iter__` or `__getitems__`. A fetcher has `collate_fn`, `drop_last`,
    and `auto_collation` if it makes batches.
    """
    _require_fetchers()
    for module, frame in callers():
        owner = frame.f_locals.get("self") if module in (_FETCHERS, _DATASETS) else None
        if getattr(owner, "dataset", None) is not dataset:
            return None
        if module == _FETCHERS:
            return owner
        if frame.f_code.co_name != "__getitems__":
            return None
        dataset = owner  # a Subset, which only passes the records on
    return None


def dataset_being_asked() -> Any:
    """The dataset whose `__getitems__` torch believes that it is calling, or None.

    Ask from `__getitems__`. It is another, if a wrapper forwards the attributes that it lacks.
    """
    module, frame = next(callers(), ("", None))
    if frame is None or module not in (_FETCHERS, _DATASETS):
        return None
    return frame.f_locals.get("dataset", getattr(frame.f_locals.get("self"), "dataset", None))


def fetch_in_progress() -> tuple[Any, Any] | None:
    """The fetcher that is at work, through any wrappers, and the indices of any batch it fills.

    A fetcher lasts for one pass.
    """
    _require_fetchers()
    for module, frame in callers():
        if module == _FETCHERS and frame.f_code.co_name in ("fetch", "__init__"):
            return frame.f_locals["self"], frame.f_locals.get("possibly_batched_index", ())
    return None


def batch_being_fetched() -> int | None:
    """The size of the batch that a DataLoader is filling. 0 if it makes no batches."""
    _, indices = fetch_in_progress() or (None, ())
    return 0 if indices is None else len(indices) if isinstance(indices, list) else None


def iterator_starting_workers() -> Any:
    """The DataLoader's iterator for which a process is being started, or None."""
    for module, frame in callers():
        if module in _LOADERS and frame.f_code.co_name == "__init__":
            iterator = frame.f_locals.get("self")
            return iterator if isinstance(iterator, _BaseDataLoaderIter) else None
    return None


class Observer(Protocol):
    def restarting(self) -> None:
        """Persistent workers are about to begin another pass."""

    def started(self) -> None:
        """The workers have been told to begin."""

    def asked(self) -> None:
        """The loop wants a batch."""

    def handed(self) -> None:
        """It gets one."""

    def ended(self) -> None:
        """There are no more."""


def observe(iterator: Any, observer: Observer) -> None:
    """Reports on this one iterator. Its workers cannot tell how much of their work is used."""
    kind, reference = type(iterator), weakref.ref(iterator)  # a cycle would keep its workers alive

    def reset(loader: Any, first_iter: bool = False, **options: Any) -> None:
        if not first_iter:
            observer.restarting()
        kind._reset(reference(), loader, first_iter, **options)
        observer.started()

    def next_data() -> Any:
        observer.asked()
        try:
            data = kind._next_data(reference())
        except StopIteration:
            observer.ended()
            raise
        observer.handed()
        return data

    vars(iterator).update(_reset=reset, _next_data=next_data)


def shut_down_workers(iterator: Any) -> None:
    """Waiting for the iterator to be collected would leave them behind on an error."""
    getattr(iterator, "_shutdown_workers", lambda: None)()


def pose_as_worker(**info: Any) -> None:
    """Makes `get_worker_info()` answer in a worker of our own."""
    worker._worker_info = worker.WorkerInfo(**info)


def told_to_stop() -> Callable[[], bool] | None:
    """In a stock worker, a test of whether the loop has been left. It only saves time."""
    loops = (frame for _, frame in callers() if frame.f_code.co_name == "_worker_loop")
    event = next((frame.f_locals.get("done_event") for frame in loops), None)
    # Not `is_set()`, which takes a lock: a worker killed while it held that would hang the parent.
    semaphore = getattr(getattr(event, "_flag", None), "_semlock", None)
    return semaphore and (lambda: not semaphore._is_zero())
