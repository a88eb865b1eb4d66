"""Has all ranks of a job agree on what they write together, or all give up.

Unlike a scan, this needs every rank. It uses the job's store, since a collective would leave the
others hanging if one failed.
"""

import collections
import contextlib
import os
import pickle
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from tf2torch.ranks.meeting import Pulse, get_large, job_store, peek, put_large, store_may_be_gone
from tf2torch.runtime.launchers import rank_among_several, world_of_job
from tf2torch.runtime.slots import in_worker

PATIENCE = 30.0  # seconds without a sign of life, after which a rank is taken to be dead
_TO_ARRIVE = 1800.0  # for one that has not begun, as long as torch.distributed waits
_WORTH_A_WORD = 15.0
_ALONE = (
    "Every rank must take part. To write on one alone, leave out distributed=True, and read all of "
    "a dataset by with_options(rank=0, world_size=1)."
)
_LONGEST_PAUSE = 0.1

_begun: collections.Counter[str] = collections.Counter()  # by name
_open: set[object] = set()  # each `Together` of several ranks that has not ended
_alone: set[object] = set()  # a token for each `writing_all_alone` block


class RankFailedError(RuntimeError):
    pass


@contextlib.contextmanager
def writing_all_alone() -> Iterator[None]:
    """For a block that takes what it reads for all that there is."""
    _alone.add(token := object())
    try:
        yield
    finally:
        _alone.remove(token)


def refuse_pass_while_writing(is_a_share: bool, has_repeat: bool = False) -> None:
    """What is written from a pass would silently lack records, or have one twice."""
    if is_a_share and _alone:
        raise ValueError(
            "to_tfds would write only this rank's share of a dataset. Pass it the dataset itself, "
            "with any work in a transform, so that the ranks write together; or on one rank, read "
            "all of it by with_options(rank=0, world_size=1)."
        )
    if has_repeat and _open:
        raise ValueError(
            "This rank would repeat a record to keep in step with the others, so a distributed "
            "writer that is open might get it twice. Give the dataset even=False; or, if the "
            "ranks must take equal steps, drop_last=True."
        )


def _key_for(name: str) -> str:
    return f"tf2torch/writing/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{name}"


def is_another_ranks(name: str) -> bool:
    """Claims the name for this rank, unless another has done so."""
    if (rank := rank_among_several()) is not None and (store := job_store()) is not None:
        with store_may_be_gone():
            return int(store.compare_set(f"{_key_for(name)}/owner", "", str(rank))) != rank
    return False


class Together:
    """Each rank makes one with the same `name`, and ends with `end` or `give_up`."""

    def __init__(self, name: str) -> None:
        self.rank, self.world = rank_among_several() or 0, world_of_job()
        self._store: Any = job_store() if self.world > 1 else None
        if in_worker() or (self.world > 1 and self._store is None):
            raise RuntimeError(
                "To write together, the ranks must reach each other. Start them with torchrun, or "
                "call torch.distributed.init_process_group first; and write outside of workers."
            )
        _begun[name] += 1
        self._key, self._rounds = f"{_key_for(name)}/{_begun[name]}", 0
        self._pulse: Any = None
        if self._store is not None:
            self._pulse = Pulse(self._store, self._pulse_of(self.rank), PATIENCE)
            _open.add(self)

    def _pulse_of(self, rank: int) -> str:
        return f"{self._key}/alive/{rank}"

    def decide(self, own: Any, function: Callable[[list[Any]], Any]) -> Any:
        """What the first rank's `function` makes of all ranks' values. Raises `RankFailedError`."""
        if self._store is None:
            return function([own])
        self._rounds += 1
        stem = f"{self._key}/{self._rounds}"
        if self.rank:
            self._post(f"{stem}/{self.rank}", own)
            result = self._await(f"{stem}/result", 0)
            with store_may_be_gone():
                self._store.add(f"{stem}/heard", 1)
            return result
        others = [self._await(f"{stem}/{rank}", rank) for rank in range(1, self.world)]
        self._post(f"{stem}/result", result := function([own, *others]))
        # This rank may be the one that serves the store, which ends with it.
        with store_may_be_gone():
            end = time.monotonic() + PATIENCE
            while self._store.add(f"{stem}/heard", 0) < self.world - 1 and time.monotonic() < end:
                time.sleep(0.005)
        return result

    def _post(self, key: str, value: Any) -> None:
        with store_may_be_gone():  # then waiting says so
            self._store.set(key, "\0".join(put_large(self._store, key, pickle.dumps(value))))

    def _await(self, key: str, rank: int) -> Any:
        pause, problem = 0.001, f"rank {rank} has shown no sign of life"
        patient_until = time.monotonic() + _WORTH_A_WORD
        try:
            while not (listed := peek(self._store, key).decode()):
                if failure := peek(self._store, f"{self._key}/failure").decode():
                    problem = failure
                if failure or self._pulse.is_silent(self._pulse_of(rank), _TO_ARRIVE):
                    break
                if time.monotonic() > patient_until:
                    patient_until = float("inf")
                    if not self._store.add(self._pulse_of(rank), 0):
                        warnings.warn(f"Waiting for rank {rank} to begin. {_ALONE}", stacklevel=1)
                time.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE))
            else:
                data = get_large(self._store, keys := listed.split("\0"))
                for part in keys if rank else ():
                    self._store.delete_key(part)
                return pickle.loads(data or b"")
        except RuntimeError:
            problem = "the rank that serves the job's store has ended"
        raise RankFailedError(problem)

    def give_up(self, error: BaseException | None) -> None:
        if self._store is not None:
            reason = f"{type(error).__name__}: {error}" if error else "its writer was not closed"
            with store_may_be_gone():
                failure = f"rank {self.rank} failed ({reason:.500})"
                self._store.compare_set(f"{self._key}/failure", "", ascii(failure)[1:-1])
        self.end()

    def end(self) -> None:
        _open.discard(self)
        if self._pulse:
            self._pulse.end()
