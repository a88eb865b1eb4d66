"""Who is iterating, read from the call stack.

A DataLoader tells its dataset neither the batch size nor what becomes of the items, and trainers
tell it nothing at all. Where another library's insides are not as expected here, each answer is
"unknown", which is slower or warns. `make torch-versions` tests them on other releases of torch.
"""

import itertools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

_FETCHERS = "torch.utils.data._utils.fetch"
_DATASETS = "torch.utils.data.dataset"
_ACCELERATE = "accelerate.data_loader"
_ACCELERATE_SHARDERS = ("IterableDatasetShard", "DataLoaderDispatcher")
_LIGHTNING = ("lightning.pytorch.utilities.data", "pytorch_lightning.utilities.data")


def _callers() -> Iterator[tuple[str, FrameType]]:
    """Each frame with its module, outwards from whatever called the function that asks."""
    frame = sys._getframe(2).f_back  # noqa: SLF001
    while frame:
        yield frame.f_globals.get("__name__", ""), frame
        frame = frame.f_back


def direct_fetcher(dataset: object) -> Any:
    """The DataLoader's fetcher, if no code of the user's stands between it and `dataset`.

    Ask from the dataset's `__iter__` or `__getitems__`. A fetcher has `collate_fn`, and
    `auto_collation` if it makes batches.
    """
    for module, frame in _callers():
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


def batch_being_fetched() -> int | None:
    """The size of the batch that a DataLoader is filling. 0 if it makes no batches."""
    for module, frame in _callers():
        if module == _FETCHERS and frame.f_code.co_name == "fetch":
            indices = frame.f_locals.get("possibly_batched_index", NotImplemented)
            return 0 if indices is None else len(indices) if isinstance(indices, list) else None
    return None


def accelerate_is_sharding() -> bool:
    """Whether the items are on their way, through any wrappers, to be divided by Accelerate."""
    return _ACCELERATE in sys.modules and any(
        module == _ACCELERATE and type(frame.f_locals.get("self")).__name__ in _ACCELERATE_SHARDERS
        for module, frame in _callers()
    )


def accelerate_is_skipping() -> bool:
    """Whether its `skip_first_batches` is taking a loader apart, to build another DataLoader."""
    return any(
        module == _ACCELERATE and frame.f_code.co_name == "skip_first_batches"
        for module, frame in _callers()
    )


def lightning_is_measuring() -> bool:
    """Ask from `__iter__`. Lightning takes the length of the first tensor for the batch size."""
    for module, frame in _callers():
        return module in _LIGHTNING and frame.f_code.co_name == "_extract_batch_size"
    return False


def keras_is_peeking() -> bool:
    """It builds a model from the first batches, and then starts again."""
    return "keras" in sys.modules and any(
        module.startswith("keras.") and frame.f_code.co_name == "_symbolic_build"
        for module, frame in _callers()
    )


def keras_epoch_iterator() -> Any:
    """The `EpochIterator` that is drawing a batch, or None."""
    for module, frame in _callers():
        if module == "keras.src.trainers.epoch_iterator" and frame.f_code.co_name == "__next__":
            return frame.f_locals.get("self")
    return None


def state_that_lightning_forgot(sampler: object) -> Any:
    """The checkpoint's state for the loader with this sampler. Ask from its `set_epoch`.

    Lightning loads those only as it sets up the loaders, and `estimated_stepping_batches` makes it
    do that before it has read them.
    """
    for module, frame in itertools.islice(_callers(), 2):
        if module.endswith("loops.fit_loop") and frame.f_code.co_name == "on_advance_start":
            loop = frame.f_locals.get("self")
            states = getattr(loop, "_combined_loader_states_to_load", [])
            loaders = getattr(getattr(loop, "_combined_loader", None), "flattened", [])
            owners = [
                getattr(one, "sampler", None) for one in loaders if hasattr(one, "state_dict")
            ]
            if getattr(loop, "restarting", False) and len(owners) == len(states):
                return next(
                    (s for s, one in zip(states, owners, strict=True) if one is sampler), None
                )
    return None
