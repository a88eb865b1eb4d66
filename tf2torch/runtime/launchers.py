"""What launchers say of the processes that they start. srun, mpirun and XLA set no RANK."""

import os
import re
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

_IMPORTED_AT = time.time()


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


def rank_among_several() -> int | None:
    """This process's number in its job, whether data-parallel or not. None if it is alone."""
    if distributed := started_distributed():
        return int(distributed.get_rank()) if distributed.get_world_size() > 1 else None
    if count_in("WORLD_SIZE") <= 1 and not launcher_of_several():
        return None
    names = "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "LOCAL_RANK"
    return next((count_in(name) for name in names if name in os.environ), 0)


def world_of_job() -> int:
    """How many processes those numbers are of."""
    if distributed := started_distributed():
        return int(distributed.get_world_size())
    launcher = launcher_of_several()
    return max(1, count_in("WORLD_SIZE") or (count_in(launcher.processes) if launcher else 0))


def process_began() -> float:
    """As `time.time` counts. One rank can finish a small job while another is still importing."""
    if sys.platform != "linux":
        return _IMPORTED_AT
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19]) + 1
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def started_distributed() -> Any:
    """torch.distributed if it has been started, or else None."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None
