"""The key-value store through which a job's ranks can leave word for one another."""

import contextlib
import datetime
import functools
import os
import threading
import time
from typing import Any

from isal import isal_zlib

from tf2torch.hosts.torch_distributed import default_store
from tf2torch.runtime.launchers import count_in, started_distributed
from tf2torch.runtime.threads import may_join

_CONNECTING = datetime.timedelta(seconds=30)
_LARGEST_VALUE = 4 << 20  # a TCPStore refuses more than 8 MiB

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


def store_may_be_gone() -> contextlib.AbstractContextManager[None]:
    """The rank that serves it may have finished or died."""
    return contextlib.suppress(RuntimeError)


def put_large(store: Any, stem: str, data: bytes) -> list[str]:
    """Returns the keys under which its parts lie."""
    packed, keys = isal_zlib.compress(data), []
    for at in range(0, len(packed), _LARGEST_VALUE):
        keys.append(f"{stem}/{at}")
        store.set(keys[-1], packed[at : at + _LARGEST_VALUE])
    return keys


def get_large(store: Any, keys: list[str]) -> bytes | None:
    """None if they have been deleted."""
    values = [peek(store, key) for key in keys]
    return isal_zlib.decompress(b"".join(values)) if all(values) else None


def peek(store: Any, key: str) -> bytes:
    """Empty if there is no such key, for which `get` would wait."""
    return bytes(store.compare_set(key, "", ""))


class Pulse:
    """Shows under the key `name` that this process is alive, and watches the pulses of others."""

    def __init__(self, store: Any, name: str, patience: float) -> None:
        self._store, self.name, self._patience = store, name, patience
        self._heard: dict[str, tuple[int, float]] = {}  # each other's latest beat, and when
        self._has_ended = threading.Event()
        with store_may_be_gone():  # here, since this process may die before the thread runs
            store.add(name, 1)
        self._heart = threading.Thread(target=self._beat, name="tf2torch-alive", daemon=True)
        self._heart.start()

    def _beat(self) -> None:
        with store_may_be_gone():
            while not self._has_ended.wait(min(1.0, self._patience / 10)):
                self._store.add(self.name, 1)

    def end(self) -> None:
        self._has_ended.set()
        if may_join():
            self._heart.join(self._patience)

    def is_silent(self, other: str, before_first_beat: float | None = None) -> bool:
        """Whether it has not beaten for so long that it must have died."""
        beats, now = self._store.add(other, 0), time.monotonic()
        if self._heard.get(other, (None,))[0] != beats:
            self._heard[other] = beats, now
        return now - self._heard[other][1] > ((not beats and before_first_beat) or self._patience)


def _leave_parents_group() -> None:
    """A forked child shares its parent's connection to the store, and would garble it."""
    global _inherited_group
    if distributed := started_distributed():
        _inherited_group = distributed.group.WORLD


os.register_at_fork(after_in_child=_leave_parents_group)
