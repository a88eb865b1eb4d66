"""The stock DataLoader, and torchdata's, which is built on it."""

import weakref
from typing import Any, Protocol

from torch.utils.data.dataloader import _BaseDataLoaderIter

from tf2torch.hosts.python import callers

_FETCHERS = "torch.utils.data._utils.fetch"
_DATASETS = "torch.utils.data.dataset"
_LOADERS = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader")


def direct_fetcher(dataset: object) -> Any:
    """The DataLoader's fetcher, if no code of the user's stands between it and `dataset`.

    Ask from the dataset's `__iter__` or `__getitems__`. A fetcher has `collate_fn`, `drop_last`,
    and `auto_collation` if it makes batches.
    """
    for module, frame in callers():
        owner = frame.f_locals.get("self") if module in (_FETCHERS, _DATASETS) else None
        if getattr(owner, "dataset", None) is not dataset:
            return None
        if module == _FETCHERS:
            return (
                owner if hasattr(owner, "auto_collation") and hasattr(owner, "collate_fn") else None
            )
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
        kind._reset(reference(), loader, first_iter, **options)  # noqa: SLF001
        observer.started()

    def next_data() -> Any:
        observer.asked()
        try:
            data = kind._next_data(reference())  # noqa: SLF001
        except StopIteration:
            observer.ended()
            raise
        observer.handed()
        return data

    vars(iterator).update(_reset=reset, _next_data=next_data)


def shut_down_workers(iterator: Any) -> None:
    """Waiting for the iterator to be collected would leave them behind on an error."""
    getattr(iterator, "_shutdown_workers", lambda: None)()
