"""Which of the training processes this is."""

import contextlib
import multiprocessing.context
import os
import sys
from typing import Any

from tf2torch.runtime.arguments import optional_integer
from tf2torch.runtime.caller import accelerate_is_sharding
from tf2torch.runtime.distributed import started_distributed
from tf2torch.runtime.launchers import count_in, launcher_of_several
from tf2torch.runtime.workers import in_worker

_LIGHTNING = ("lightning", "pytorch_lightning", "lightning_fabric")


def starting_a_process() -> bool:
    """Whether the object now being pickled is on its way to a new process."""
    return multiprocessing.context.get_spawning_popen() is not None


class Ranks:
    """Resolves (rank, world size): arguments, then torch.distributed, then the environment."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._rank = optional_integer("rank", rank, 0)
        self._world_size = optional_integer("world_size", world_size, 1)
        self._parents: tuple[int, int] | None = None
        self._parents_doubt: str | None = None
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

    def doubt(self) -> str | None:
        """A warning, if the rank is a guess that may be wrong."""
        if self._world_size == 1 or None not in self.given:
            return None
        return self._parents_doubt if self._parents_doubt and in_worker() else _doubt()

    def refuse_second_sharding(self) -> None:
        if accelerate_is_sharding() and (world_size := self.resolve()[1]) > 1:
            raise ValueError(
                "accelerator.prepare() would divide this dataset among the ranks a second time, "
                f"and keep only 1/{world_size} of it. Give the dataset a batch_size, and use "
                "tf2torch.Loader(dataset) in place of the DataLoader, or "
                "tf2torch.integrations.transformers.Trainer in place of the stock Trainer. Or keep "
                "those, and let Accelerate do the dividing: give it dataset.records. Or, if every "
                "column is a tensor of one shape (no Ragged or strings), a dataset of single "
                "records with rank=0, world_size=1."
            )

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has neither a process group to ask, nor its parent's call stack.
        if not starting_a_process():
            return {**vars(self), "_parents": None, "_parents_doubt": None}
        self.refuse_second_sharding()
        return {**vars(self), "_parents": _from_process(), "_parents_doubt": self.doubt()}


def processes_started() -> int:
    """The world size, or 1 if nothing says what it is."""
    with contextlib.suppress(ValueError):
        return (_from_process() or (0, 1))[1]
    return 1


def _from_process() -> tuple[int, int] | None:
    if distributed := started_distributed():
        return distributed.get_rank(), distributed.get_world_size()
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not world_size or (world_size == "1" and not rank) or _awaits_lightning():
        return None
    if not rank or not rank.isdigit() or not world_size.isdigit():
        raise ValueError(
            f"WORLD_SIZE is {world_size!r} and RANK is {rank!r}. Set both to numbers, start "
            "torch.distributed first, or pass rank= and world_size=."
        )
    return int(rank), int(world_size)


def _awaits_lightning() -> bool:
    """Its launcher runs the script again for each further rank, with these variables.

    The first rank ran the lines before `fit` as the only process. The others must do the same, or
    they would get other lengths there, and so other schedules.
    """
    return "NODE_RANK" in os.environ and count_in("WORLD_SIZE") > 1 and not os.environ.get("RANK")


def _doubt() -> str | None:
    if distributed := started_distributed():
        world_size = distributed.get_world_size()
        smallest = min(_group_sizes(distributed), default=world_size)
        if smallest == world_size:
            return None
        return (
            f"Each of the {world_size} processes reads different data, but there is a process "
            f"group of {smallest}. Tensor-, pipeline- and context-parallel partners need the same "
            'batches: pass rank=mesh["dp"].get_local_rank(), world_size=mesh["dp"].size() for '
            "your data-parallel dimension. If all are data-parallel, pass "
            "rank=torch.distributed.get_rank(), world_size=torch.distributed.get_world_size()."
        )
    if _from_process():
        return None
    if launcher := launcher_of_several():
        started = f"{launcher.name} started {count_in(launcher.processes)} processes"
        arguments = launcher.arguments
    elif _awaits_lightning() and not any(name in sys.modules for name in _LIGHTNING):
        started, arguments = f"WORLD_SIZE is {count_in('WORLD_SIZE')}", "rank= and world_size="
    else:
        return None
    return (
        f"{started}, but there is no process group and no RANK, so each reads all of the data. "
        f"To divide it, start torch.distributed first, or pass {arguments}. To read all of it, "
        "pass rank=0, world_size=1."
    )


def _group_sizes(distributed: Any) -> list[int]:
    """Of the groups that this rank is in. Torch has no public list of them."""
    registry = getattr(distributed.distributed_c10d, "_world", None)
    return [len(ranks) for ranks in getattr(registry, "pg_group_ranks", {}).values()]
