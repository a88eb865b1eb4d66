"""Has the ranks of a job divide a scan and share its results, with no rank that must take part.

Each part of the scan has a key in the job's store. A rank claims a part by writing there, does it,
and replaces its claim by the result. It waits only for a part whose claimant still shows signs of
life. So a rank that is alone does everything, and one that comes late finds it done.
"""

import contextlib
import hashlib
import json
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from isal import isal_zlib

from tf2torch.ranks.meeting import job_store
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.launchers import process_began
from tf2torch.runtime.meter import is_first_rank
from tf2torch.runtime.threads import raise_if_abandoned

PATIENCE = 10.0  # seconds without a sign of life, after which a claim is void
_BEATS = 10  # in that time
_LONGEST_PAUSE = 0.25
_LARGEST_VALUE = 4 << 20  # a TCPStore refuses more than 8 MiB
_KEPT_SECONDS = 600

# A job that torchrun restarts finds the last attempt's results in the store.
_began = process_began()
_published: deque[tuple[float, list[str]]] = deque()  # when, and under which keys


class Part(NamedTuple):
    identity: object  # plain values that are equal wherever the result is; None to share nothing
    make: Callable[[], bytes]  # does the part in this process, and returns its result
    accept: Callable[[bytes], object]  # takes another rank's result instead
    is_cached: Callable[[], bool] = lambda: False  # so that `make` costs nothing


def divide(parts: Sequence[Part], threads: int) -> None:
    """Makes or accepts each of them, on so many threads. With 0, it uses the caller's."""
    # Processes that start at different parts seldom meet, also at the locks of a shared cache.
    first = 0 if is_first_rank() or not parts else secrets.randbelow(len(parts))
    parts = [*parts[first:], *parts[:first]]

    def run(function: Callable[[Part], Any], some: Sequence[Part]) -> list[Any]:
        is_threaded = threads and len(some) > 1
        return list(map_ahead(function, some, threads) if is_threaded else map(function, some))

    store = job_store() if any(part.identity is not None for part in parts) else None
    if store is None:
        run(lambda part: len(part.make()), parts)
        return
    with _Claimant(store).alive() as claimant:
        are_done = run(claimant.attempt, parts)
        run(claimant.finish, [part for part, done in zip(parts, are_done, strict=True) if not done])


class _Claimant:
    def __init__(self, store: Any) -> None:
        self._store, self._name = store, f"tf2torch/claimant/{secrets.token_hex(8)}"
        self._heard: dict[str, tuple[int, float]] = {}  # each other's latest beat, and when

    @contextlib.contextmanager
    def alive(self) -> Iterator["_Claimant"]:
        has_ended = threading.Event()

        def beat() -> None:
            with _store_may_be_gone():
                while not has_ended.wait(PATIENCE / _BEATS):
                    self._store.add(self._name, 1)
                self._store.delete_key(self._name)

        with _store_may_be_gone():
            while _published and _published[0][0] < time.monotonic() - _KEPT_SECONDS:
                for key in _published.popleft()[1]:
                    self._store.delete_key(key)
        (heart := threading.Thread(target=beat, name="tf2torch-alive", daemon=True)).start()
        try:
            yield self
        finally:
            has_ended.set()
            heart.join(PATIENCE)

    def finish(self, part: Part) -> None:
        pause = 0.002
        while not self.attempt(part):
            raise_if_abandoned()
            time.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE))

    def attempt(self, part: Part) -> bool:
        """False if another rank is at work on the part."""
        if part.identity is None or part.is_cached():
            part.make()
            return True
        key = f"tf2torch/part/{hashlib.sha256(ascii(part.identity).encode()).hexdigest()[:32]}"
        claim, result = {"by": self._name, "time": time.time()}, None
        with _store_may_be_gone():
            found = self._claim(key, claim)
            if found != claim and "values" not in found:
                return False
            result = self._collect(found["values"]) if found != claim else None
        if result is not None:
            part.accept(result)
            return True
        try:
            result = part.make()
        except BaseException:
            with _store_may_be_gone():  # the next to try meets the same error, and reports it too
                self._store.compare_set(key, json.dumps(claim), "")
            raise
        with _store_may_be_gone():
            self._publish(key, claim, result)
        return True

    def _claim(self, key: str, claim: dict[str, Any]) -> Any:
        """Whatever then stands under the key."""
        text = self._store.compare_set(key, "", json.dumps(claim)).decode()
        found = json.loads(text)
        is_void = found["time"] < _began or not ("values" in found or self._lives(found["by"]))
        if found != claim and is_void:
            self._store.compare_set(key, text, json.dumps(claim))
            return json.loads(self._store.compare_set(key, "", json.dumps(claim)))
        return found

    def _lives(self, other: str) -> bool:
        if other == self._name:
            return True
        beats, now = self._store.add(other, 0), time.monotonic()
        if self._heard.get(other, (None,))[0] != beats:
            self._heard[other] = beats, now
        return now - self._heard[other][1] < PATIENCE

    def _publish(self, key: str, claim: dict[str, Any], result: bytes) -> None:
        packed, values, stem = isal_zlib.compress(result), [], f"{key}/{secrets.token_hex(4)}"
        for at in range(0, len(packed), _LARGEST_VALUE):
            values.append(f"{stem}/{at}")
            self._store.set(values[-1], packed[at : at + _LARGEST_VALUE])
        self._store.set(key, json.dumps({**claim, "values": values}))
        _published.append((time.monotonic(), [key, *values]))

    def _collect(self, keys: list[str]) -> bytes | None:
        """None if they have just been deleted. `get` would wait for them to come back."""
        values = [self._store.compare_set(key, "", "") for key in keys]
        return isal_zlib.decompress(b"".join(values)) if all(values) else None


def _store_may_be_gone() -> contextlib.AbstractContextManager[None]:
    """The rank that serves it may have finished or died."""
    return contextlib.suppress(RuntimeError)
