"""How many of the machine's cores are this rank's."""

import contextlib
import math
import os
import sys
from pathlib import Path

from tf2torch.runtime.launchers import (
    count_in,
    launcher_of_several,
    local_tasks,
    started_distributed,
)

_CGROUP = Path("/sys/fs/cgroup")
_USUAL_GPUS = 8


def cores_of_rank() -> int:
    """Its share of the cores that it may run on, and of the container's quota. It can be 0."""
    own, tasks = _affinity(0), max(1, local_tasks())
    ranks, cores = _ranks_of_task(tasks), len(own)
    if tasks > 1:
        cores = count_in("SLURM_CPUS_PER_TASK") or cores // _sharers(own, tasks, _job_cores(own))
    # torchrun can be asked to bind its ranks, and then has more cores than each of them.
    given = own | _affinity(os.getppid()) if _under_torchrun() else own
    cores = min(cores, len(own)) // _sharers(own, ranks, len(given))
    return min(cores, _quota() // (tasks * ranks))


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _ranks_of_task(tasks: int) -> int:
    """The ranks that torchrun or a trainer has started from one of the launcher's tasks."""
    if tasks > 1 and not _under_torchrun():
        return 1  # LOCAL_WORLD_SIZE, if a trainer has set it, counts those same tasks
    if ranks := count_in("LOCAL_WORLD_SIZE"):
        return ranks
    # Those that do not say (Lightning, mp.spawn) start one rank a GPU, or all on one node.
    if not (distributed := started_distributed()):
        return 1
    launcher = launcher_of_several()
    ranks = distributed.get_world_size() // (count_in(launcher.processes) if launcher else 1)
    return int(max(1, min(ranks, _USUAL_GPUS)))


def _sharers(own: set[int], processes: int, all_cores: int) -> int:
    """How many processes run on `own`, if they are spread evenly over `all_cores`."""
    return math.ceil(processes * len(own) / max(all_cores, len(own)))


def _affinity(process: int) -> set[int]:
    with contextlib.suppress(AttributeError, OSError):
        return set(os.sched_getaffinity(process))
    return set(range(os.cpu_count() or 1))


def _job_cores(own: set[int]) -> int:
    """How many cores the launcher had to give out on this machine."""
    if cores := count_in("SLURM_CPUS_ON_NODE"):
        return cores
    for name in ("cpuset.cpus.effective", "cpuset/cpuset.effective_cpus"):
        with contextlib.suppress(OSError, ValueError):
            spans = [span.split("-") for span in _read(name).split(",")]  # "0-3,8"
            allowed = {core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)}
            if own <= allowed:
                return len(allowed)
    return os.cpu_count() or 1


def _quota() -> int:
    """A container sees all of the host's cores, however few it may use."""
    version_2, version_1 = ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]
    for names in (version_2, version_1):
        with contextlib.suppress(OSError, ValueError):  # "max" is no limit, and so is -1
            quota, period = map(int, " ".join(map(_read, names)).split())
            if quota > 0:
                return math.ceil(quota / period)
    return sys.maxsize


def _read(name: str) -> str:
    return (_CGROUP / name).read_text(encoding="ascii")
