"""Hugging Face Accelerate."""

import sys

from tf2torch.hosts.python import callers

_LOADERS = "accelerate.data_loader"


def is_sharding() -> bool:
    """Whether the items are on their way, through any wrappers, to be divided by Accelerate."""
    if (loaders := sys.modules.get(_LOADERS)) is None:
        return False
    sharders = loaders.IterableDatasetShard, loaders.DataLoaderDispatcher
    return any(
        module == _LOADERS and isinstance(frame.f_locals.get("self"), sharders)
        for module, frame in callers()
    )


def is_skipping() -> bool:
    """Whether its `skip_first_batches` is taking a loader apart, to build another DataLoader."""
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
