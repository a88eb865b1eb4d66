"""Has the ranks of a job divide a scan and share its results, with no rank that must take part.

Each part of the scan has a key in the job's store. A rank claims a part by writing there, does it,
and replaces its claim by the result. It waits only for a part whose claimant still shows signs of
life. So a rank that is alone does everything, and one that comes late finds it done.
"""

import hashlib
import json
import secrets
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tf2torch.ranks.meeting import Pulse, get_large, job_store, put_large, store_may_be_gone
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.launchers import process_began
from tf2torch.runtime.meter import is_first_rank
from tf2torch.runtime.threads import raise_if_abandoned

PATIENCE = 10.0  # seconds without a sign of life, after which a claim is void
_LONGEST_PAUSE = 0.25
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
        return list(map_ahead(function, some, threads if len(some) > 1 else 0))

    store = job_store() if any(part.identity is not None for part in parts) else None
    if store is None:
        run(lambda part: len(part.make()), parts)
        return
    with store_may_be_gone():
        while _published and _published[0][0] < time.monotonic() - _KEPT_SECONDS:
            for key in _published.popleft()[1]:
                store.delete_key(key)
    claimant = _Claimant(store)
    try:
        are_done = run(claimant.attempt, parts)
        run(claimant.finish, [part for part, done in zip(parts, are_done, strict=True) if not done])
    finally:
        claimant.pulse.end()
        _published.append((time.monotonic(), [claimant.pulse.name]))


class _Claimant:
    def __init__(self, store: Any) -> None:
        self._store = store
        self.pulse = Pulse(store, f"tf2torch/claimant/{secrets.token_hex(8)}", PATIENCE)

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
        claim, result = {"by": self.pulse.name, "time": time.time()}, None
        with store_may_be_gone():
            found = self._claim(key, claim)
            if found != claim and "values" not in found:
                return False
            result = get_large(self._store, found["values"]) if found != claim else None
        if result is not None:
            part.accept(result)
            return True
        try:
            result = part.make()
        except BaseException:
            with store_may_be_gone():  # the next to try meets the same error, and reports it too
                self._store.compare_set(key, json.dumps(claim), "")
            raise
        with store_may_be_gone():
            self._publish(key, claim, result)
        return True

    def _claim(self, key: str, claim: dict[str, Any]) -> Any:
        """Whatever then stands under the key."""
        text = self._store.compare_set(key, "", json.dumps(claim)).decode()
        found = json.loads(text)
        is_at_work = found != claim and "values" not in found
        if (found != claim and found["time"] < _began) or (
            is_at_work and self.pulse.is_silent(found["by"])
        ):
            self._store.compare_set(key, text, json.dumps(claim))
            return json.loads(self._store.compare_set(key, "", json.dumps(claim)))
        return found

    def _publish(self, key: str, claim: dict[str, Any], result: bytes) -> None:
        values = put_large(self._store, f"{key}/{secrets.token_hex(4)}", result)
        self._store.set(key, json.dumps({**claim, "values": values}))
        _published.append((time.monotonic(), [key, *values]))
