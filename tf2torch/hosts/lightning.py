"""Lightning's Trainer and Fabric, under either of their package names."""

import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from tf2torch.hosts.python import callers, instances_of, on_import, require

_PACKAGES = ("lightning.pytorch", "pytorch_lightning", "lightning.fabric", "lightning_fabric")


class EpochStart(NamedTuple):
    """What `fit` knows as it calls a loader's `sampler.set_epoch`."""

    is_part_done: bool  # it has resumed an epoch of its own, in which steps are left
    steps: float  # that it takes in an epoch, which a limit or a longer loader may decide
    # It loads the loaders' states only as it sets them up, and `estimated_stepping_batches` makes
    # it do that before it has read the checkpoint.
    forgotten_state: Any


def is_imported() -> bool:
    return any(package in sys.modules for package in _PACKAGES)


def measure_by_len(kind: Callable[[], type[Any]]) -> None:
    """It takes a batch's size from the first tensor, which for a `kind()` would be its first row.

    This holds from now on, whenever Lightning is imported.
    """

    def teach() -> None:
        for package in _PACKAGES[:2]:
            names = vars(sys.modules.get(f"{package}.utilities.data", sys))
            if (stock := names.get("_extract_batch_size")) and stock.__module__ != __name__:
                names["_extract_batch_size"] = measuring(stock)

    def measuring(stock: Any) -> Any:
        return lambda batch: iter([len(batch)]) if isinstance(batch, kind()) else stock(batch)

    teach()
    on_import(_PACKAGES[:2], teach)


def require_measuring() -> None:
    for package in _PACKAGES[:2]:
        require(package, "utilities.data", "_extract_batch_size", f"{package}.trainer")


def _require_fit_loop() -> None:
    for package in _PACKAGES[:2]:
        require(package, "loops.fit_loop", "on_advance_start on_save_checkpoint")
        require(package, "loops.fetchers", "batches")


def epoch_start(sampler: object) -> EpochStart | None:
    """Ask from the sampler's `set_epoch`. None if anything else is calling that."""
    _require_fit_loop()
    for module, frame in itertools.islice(callers(), 2):
        if module.endswith("loops.fit_loop") and frame.f_code.co_name == "on_advance_start":
            loop = frame.f_locals["self"]
            batches = loop.epoch_loop.batch_progress
            is_part_done = (
                0 < batches.current.ready < loop.max_batches and not batches.is_last_batch
            )
            return EpochStart(is_part_done, loop.max_batches, _forgotten_state(loop, sampler))
    return None


def epoch_of_fit() -> int:
    """The epoch of the `fit` that led here, or 0."""
    _require_fit_loop()
    for module, frame in callers():
        if module.endswith("loops.fit_loop") and "self" in frame.f_locals:
            return int(frame.f_locals["self"].epoch_progress.current.processed)
    return 0


def batches_drawn_early() -> int:
    """Ask from `state_dict`. To find a loader's end without a len(), `fit` stays a batch ahead."""
    for module, frame in callers():
        if module.endswith("loops.fit_loop") and frame.f_code.co_name == "on_save_checkpoint":
            return len(getattr(frame.f_locals["self"]._data_fetcher, "batches", ()))
    return 0


def _forgotten_state(loop: Any, sampler: object) -> Any:
    states, loaders = loop._combined_loader_states_to_load, loop._combined_loader.flattened
    owners = [getattr(one, "sampler", None) for one in loaders if hasattr(one, "state_dict")]
    if not loop.restarting or len(owners) != len(states):
        return None
    return next((s for s, one in zip(states, owners, strict=True) if one is sampler), None)


def data_parallel_place() -> tuple[int, int] | None:
    """The rank and world size that its running strategy would give a `DistributedSampler`."""
    modules = (sys.modules.get(f"{package}.strategies.parallel") for package in _PACKAGES)
    places = {
        (place["rank"], place["num_replicas"])
        for module in filter(None, modules)
        for strategy in instances_of(module.ParallelStrategy)
        if strategy.world_size > 1 and (place := _sampler_arguments(strategy))
    }
    return places.pop() if len(places) == 1 else None


def _sampler_arguments(strategy: Any) -> Any:
    try:
        return strategy.distributed_sampler_kwargs
    except (AssertionError, RuntimeError):  # it has not been launched, so has no mesh yet
        return None
