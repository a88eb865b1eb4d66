"""Whether this is a worker process, and its share of the machine."""

import contextlib
import math
import os
import sys
from pathlib import Path
from typing import NamedTuple

_MOST_THREADS = 16


class Slot(NamedTuple):
    """A DataLoader worker's number, and how many there are. The main process is 0 of 1."""

    number: int = 0
    total: int = 1


def in_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def worker_slot() -> Slot:
    if not in_worker():
        return Slot()
    info = sys.modules["torch.utils.data"].get_worker_info()
    return Slot(info.id, info.num_workers)


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    # A container sees all of the host's cores, however few it may use.
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text(encoding="ascii").split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def thread_budget() -> int:
    """The cores left to this process by the machine's other ranks and workers."""
    local_ranks = 1
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE"):
        if os.environ.get(name, "").isdigit():
            local_ranks = max(1, int(os.environ[name]))
            break
    else:
        # Launchers that do not say (Lightning, mp.spawn) start one rank a GPU, or all on one node.
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            local_ranks = min(distributed.get_world_size(), 8)
    return max(1, min(_MOST_THREADS, usable_cores() // (local_ranks * worker_slot().total)))
