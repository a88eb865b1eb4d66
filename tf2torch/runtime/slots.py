"""Whether this is a worker process, and its share of the machine."""

import sys
from typing import Any, NamedTuple

from tf2torch.runtime.cores import cores_of_rank

# The loop's own thread can take the batches of about 16 that parse, or of 32 that decode.
_MOST_THREADS, _MOST_TO_DECODE = 16, 32


class Slot(NamedTuple):
    """A DataLoader worker's number, and how many there are. The main process is 0 of 1.

    The workers take turns at a pass's steps, which are counted here from where the pass begins.
    """

    number: int = 0
    total: int = 1
    turn: int = 1  # the steps in one, which fill one of the DataLoader's batches
    done: int = 0  # how many steps of the first turn lie before the pass
    has_batch_turns: bool = False  # the DataLoader makes the batches, so `turn` is its size

    def owns(self, steps: Any) -> Any:
        """For one step or an array of them."""
        return (steps + self.done) // self.turn % self.total == self.number

    def next_own(self, step: int) -> int:
        """The first of its steps from `step` on."""
        turns, within = divmod(step + self.done, self.turn)
        waiting = (self.number - turns) % self.total
        return step + waiting * self.turn - within if waiting else step


def in_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def worker_slot() -> Slot:
    if not in_worker():
        return Slot()
    info = sys.modules["torch.utils.data"].get_worker_info()
    return Slot(info.id, info.num_workers)


def worker_seed() -> int:
    """The one that this worker's generators began with. It differs in each worker and epoch."""
    return int(sys.modules["torch.utils.data"].get_worker_info().seed)


def thread_budget(decodes: bool = False) -> int:
    """The cores left to this process by the machine's other ranks and workers."""
    most = _MOST_TO_DECODE if decodes else _MOST_THREADS
    return max(1, min(most, cores_of_rank() // worker_slot().total))
