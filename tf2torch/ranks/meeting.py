"""The key-value store through which a job's ranks can leave word for one another."""

import contextlib
import datetime
import functools
import os
from typing import Any

from tf2torch.hosts.torch_distributed import default_store
from tf2torch.runtime.launchers import count_in, started_distributed

_CONNECTING = datetime.timedelta(seconds=30)

_inherited_group: Any = None


def group_store() -> Any:
    """That of the process group. None if this process has started none."""
    distributed = started_distributed()
    if not distributed or distributed.group.WORLD is _inherited_group:
        return None
    return default_store(distributed)


def job_store() -> Any:
    """One that all of several ranks reach, or None.

    torchrun's own is there before any group is, and a DataLoader's workers can reach it too.
    """
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True" and count_in("WORLD_SIZE") > 1:
        return _torchruns_store(os.getpid())
    store = group_store()
    return store if store is not None and started_distributed().get_world_size() > 1 else None


@functools.cache
def _torchruns_store(process: int) -> Any:
    import torch.distributed  # the command does without torch, unless under torchrun

    with contextlib.suppress(KeyError, RuntimeError):
        address = os.environ["MASTER_ADDR"], count_in("MASTER_PORT")
        return torch.distributed.TCPStore(*address, timeout=_CONNECTING)  # type: ignore[attr-defined]
    return None


def _leave_parents_group() -> None:
    """A forked child shares its parent's connection to the store, and would garble it."""
    global _inherited_group
    if distributed := started_distributed():
        _inherited_group = distributed.group.WORLD


os.register_at_fork(after_in_child=_leave_parents_group)
