"""Hugging Face Accelerate."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from tf2torch.hosts.python import callers, require

_LOADERS = "accelerate.data_loader"
_SHARDERS = ("IterableDatasetShard", "DataLoaderDispatcher")


def mark_as_prepared(loader: object) -> None:
    """So that it is listed for checkpoints, and is not sharded again."""
    vars(loader)["_is_accelerate_prepared"] = True


@contextlib.contextmanager
def active(accelerator: Any, loader: object) -> Iterator[None]:
    """Meanwhile `accumulate` and `gather_for_metrics` ask this loader where the pass stands."""
    accelerator.gradient_state._add_dataloader(loader)
    try:
        yield
    finally:
        accelerator.gradient_state._remove_dataloader(loader)


def is_sharding() -> bool:
    """Whether the items are on their way, through any wrappers, to be divided by Accelerate."""
    require("accelerate", "data_loader", " ".join(_SHARDERS))
    if (loaders := sys.modules.get(_LOADERS)) is None:
        return False
    sharders = tuple(getattr(loaders, name) for name in _SHARDERS if hasattr(loaders, name))
    return any(
        module == _LOADERS and isinstance(frame.f_locals.get("self"), sharders)
        for module, frame in callers()
    )


def is_skipping() -> bool:
    """Whether its `skip_first_batches` is taking a loader apart, to build another DataLoader."""
    require("accelerate", "data_loader", "skip_first_batches")
    return any(
        module == _LOADERS and frame.f_code.co_name == "skip_first_batches"
        for module, frame in callers()
    )


def data_parallel_place() -> tuple[int, int] | None:
    """The rank and world size by which an `Accelerator` would divide data, if there is one.

    Its own tensor and context parallelism show as a named mesh. Megatron's does not.
    """
    module = sys.modules.get("accelerate.state")
    if module is None or not module.is_initialized():
        return None
    state = module.AcceleratorState()
    is_plain = state.distributed_type != "MEGATRON_LM" and state.num_processes > 1
    return (state.process_index, state.num_processes) if is_plain else None
