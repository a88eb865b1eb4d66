"""This process's data-parallel rank, where the user has not passed one."""

import os
import re
from typing import NamedTuple

from tf2torch.hosts import accelerate, lightning
from tf2torch.hosts.torch_distributed import group_sizes, named_meshes
from tf2torch.runtime.launchers import count_in, launcher_of_several, started_distributed

# By how its name begins, the ranks along a mesh's dimension read different data, or the same.
_DIVIDES = re.compile(r"(dp|ddp|fsdp|hsdp|data|batch|replica(te)?|shard)(?![a-z])", re.IGNORECASE)
_SHARES = re.compile(
    r"(tp|pp|cp|sp|mp|tensor|pipe(line)?|context|seq(uence)?|model)(?![a-z])", re.IGNORECASE
)

_PASS_THE_PLACE = (
    "Tensor-, pipeline- and context-parallel partners need the same batches: pass "
    'rank=mesh["dp"].get_local_rank(), world_size=mesh["dp"].size() for your data-parallel '
    "dimension. If all are data-parallel, pass rank=torch.distributed.get_rank(), "
    "world_size=torch.distributed.get_world_size()."
)


class Guess(NamedTuple):
    """`place` is (rank, world size), or None for a process that seems to be alone.

    A doubtful place serves `len()` and a peek, which often come before the process group does.
    """

    place: tuple[int, int] | None = None
    doubt: str | None = None  # why it may be wrong, and what to pass


def guess() -> Guess:
    """From a named mesh, the process group or a trainer, and otherwise the environment."""
    if distributed := started_distributed():
        place = distributed.get_rank(), distributed.get_world_size()
        if place[1] == 1:
            return Guess(place)
        return _from_group(place, group_sizes(distributed))
    if given := _from_variables():
        return Guess(given)
    if launcher := launcher_of_several():
        started = f"{launcher.name} started {count_in(launcher.processes)} processes"
        arguments = launcher.arguments
    elif _awaits_lightning() and not lightning.is_imported():
        started, arguments = f"WORLD_SIZE is {count_in('WORLD_SIZE')}", "rank= and world_size="
    else:
        return Guess()
    if given := accelerate.data_parallel_place():
        return Guess(given)
    return Guess(
        doubt=f"{started}, but there is no process group and no RANK, so each would read all of "
        f"the data. To divide it, start torch.distributed first, or pass {arguments}. To read all "
        "of it, pass rank=0, world_size=1."
    )


def _from_group(place: tuple[int, int], sizes: list[int]) -> Guess:
    places = set(filter(None, map(_place_in, named_meshes(place[1]))))
    if len(places) == 1:
        return Guess(places.pop())
    if places:
        found = "the device meshes disagree on which of them are data-parallel"
    elif min(sizes, default=place[1]) == place[1]:
        return Guess(place)
    elif by_trainer := lightning.data_parallel_place() or accelerate.data_parallel_place():
        return Guess(by_trainer)
    else:
        found = f"there is a process group of {min(sizes)}"
    doubt = f"Each of the {place[1]} processes would read different data, but {found}."
    return Guess(place, f"{doubt} {_PASS_THE_PLACE}")


def _place_in(mesh: list[tuple[str, int, int]]) -> tuple[int, int] | None:
    """None if a dimension's name does not say what it is for."""
    rank, world_size = 0, 1
    for name, size, coordinate in mesh:
        if _DIVIDES.match(name):
            rank, world_size = rank * size + coordinate, world_size * size
        elif size > 1 and not _SHARES.match(name):
            return None
    return rank, world_size


def _from_variables() -> tuple[int, int] | None:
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
