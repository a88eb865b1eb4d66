"""Shows how far a long scan has come, on a terminal or in a notebook."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from tqdm import tqdm

from tf2torch.runtime.launchers import rank_among_several
from tf2torch.runtime.slots import in_worker

_QUIET_SECONDS = 2.0
_SHARE = "tf2torch: {desc}: {percentage:3.0f}%, {elapsed_s:.0f} s"
_COUNT = "tf2torch: {desc}: {n:,}, {elapsed_s:.0f} s"

Advance = Callable[[int], object]


def is_first_rank() -> bool:
    """Whether this is the one process of a job that speaks for all."""
    return not rank_among_several() and not in_worker()


@contextlib.contextmanager
def meter(label: str, total: int | None) -> Iterator[Advance]:
    """Yields a function that any thread may call with the amount that it has done."""
    if not is_first_rank() or not ("ipykernel" in sys.modules or sys.stderr.isatty()):
        yield lambda amount: None
        return
    # Its own lock is a multiprocessing one, and making that would fix the start method.
    bar = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())  # type: ignore[attr-defined]
    with bar(
        desc=label, total=total, delay=_QUIET_SECONDS, bar_format=_SHARE if total else _COUNT
    ) as shown:
        yield shown.update
