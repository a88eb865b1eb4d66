"""What srun, mpirun and XLA say of the processes that they start. None of them sets RANK."""

import os
import re
from typing import NamedTuple


class Launcher(NamedTuple):
    """The environment variables that hold its numbers, and the arguments that pass them on."""

    name: str
    processes: str
    local_processes: str
    arguments: str


def _from(rank: str, world_size: str) -> str:
    return f'rank=int(os.environ["{rank}"]), world_size=int(os.environ["{world_size}"])'


# mpirun comes first, because it is often run inside a Slurm job. A batch script has SLURM_NTASKS
# too, but only what srun starts belongs to a step.
_LAUNCHERS = [
    Launcher(
        "mpirun",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        _from("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ),
    Launcher("mpirun", "PMI_SIZE", "MPI_LOCALNRANKS", _from("PMI_RANK", "PMI_SIZE")),
    Launcher(
        "srun",
        "SLURM_STEP_NUM_TASKS",
        "SLURM_STEP_TASKS_PER_NODE",
        _from("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ),
    Launcher(
        "XLA",
        "PJRT_LOCAL_PROCESS_COUNT",
        "PJRT_LOCAL_PROCESS_COUNT",
        "rank=torch_xla.runtime.global_ordinal(), world_size=torch_xla.runtime.world_size()",
    ),
]


def count_in(variable: str) -> int:
    """0 if it is not set. Slurm writes "8(x2),4" for three nodes, which gives the first's."""
    number = re.match(r"\d+", os.environ.get(variable, ""), re.ASCII)
    return int(number[0]) if number else 0


def launcher_of_several() -> Launcher | None:
    return next((one for one in _LAUNCHERS if count_in(one.processes) > 1), None)


def local_tasks() -> int:
    """How many processes such a launcher has put on this machine. 0 if none says."""
    variables = [*(one.local_processes for one in _LAUNCHERS), "SLURM_NTASKS_PER_NODE"]
    return next(filter(None, map(count_in, variables)), 0)
