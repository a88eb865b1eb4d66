"""Which of the training processes this is."""

import multiprocessing.context
import os
import sys
from typing import Any

from tf2torch.runtime.arguments import optional_integer
from tf2torch.runtime.workers import in_worker


def starting_a_process() -> bool:
    """Whether the object now being pickled is on its way to a new process."""
    return multiprocessing.context.get_spawning_popen() is not None


class Ranks:
    """Resolves (rank, world size): arguments, then torch.distributed, then the environment."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._rank = optional_integer("rank", rank, 0)
        self._world_size = optional_integer("world_size", world_size, 1)
        self._parents: tuple[int, int] | None = None
        if rank is not None and world_size is not None:
            self.resolve()

    @property
    def given(self) -> tuple[int | None, int | None]:
        return self._rank, self._world_size

    def resolve(self) -> tuple[int, int]:
        rank, world_size = self._rank, self._world_size
        if rank is None or world_size is None:
            found = self._parents if self._parents and in_worker() else _from_process()
            if found is None and world_size not in (None, 1):
                raise ValueError(f"world_size is {world_size}, but the rank is unknown: pass rank=")
            found = found or (0, 1)
            world_size = found[1] if world_size is None else world_size
            if rank is None:
                rank = found[0] if self._world_size != 1 else 0
        if not 0 <= rank < world_size:
            raise ValueError(f"rank must be below world_size, but they are {rank} and {world_size}")
        return rank, world_size

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return {**vars(self), "_parents": _from_process() if starting_a_process() else None}


def _from_process() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not world_size or (world_size == "1" and not rank):
        return None
    if not rank or not rank.isdigit() or not world_size.isdigit():
        raise ValueError(
            f"WORLD_SIZE is {world_size!r} and RANK is {rank!r}. Set both to numbers, start "
            "torch.distributed first, or pass rank= and world_size=."
        )
    return int(rank), int(world_size)


def refuse_second_sharding(ranks: Ranks) -> None:
    """Call from `__iter__` and `set_epoch`, the only hooks that Accelerate gives a dataset."""
    caller = sys._getframe(2).f_globals.get("__name__", "")  # noqa: SLF001
    if caller == "accelerate.data_loader" and (world_size := ranks.resolve()[1]) > 1:
        raise ValueError(
            "accelerator.prepare() would divide this dataset among the ranks a second time, and "
            f"keep only 1/{world_size} of it. Use tf2torch.Loader(dataset) in place of the "
            "DataLoader, or create the dataset with rank=0, world_size=1."
        )
