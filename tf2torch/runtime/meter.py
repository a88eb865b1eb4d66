"""Shows how far a long scan has come, on a terminal or in a notebook."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from tf2torch.runtime.distributed import started_distributed
from tf2torch.runtime.workers import in_worker

_QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.25
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
_drawing = threading.Lock()  # a scan within a scan stays silent

Advance = Callable[[int], None]


def is_first_rank() -> bool:
    """Whether this is the one process of a job that speaks for all."""
    if distributed := started_distributed():
        return distributed.get_rank() == 0 and not in_worker()
    return all(os.environ.get(name, "0") == "0" for name in _RANK_VARIABLES) and not in_worker()


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def meter(label: str, total: int) -> Iterator[Advance]:
    """Yields a function that any thread may call with the amount that it has done.

    Written here because tqdm fixes the start method by making a multiprocessing lock, and rich's
    bars need a further package in a notebook.
    """
    done, began = 0, time.monotonic()
    ended, counting = threading.Event(), threading.Lock()

    def advance(amount: int) -> None:
        nonlocal done
        with counting:
            done += amount

    def draw(end: str) -> None:
        share, seconds = min(1, done / max(1, total)), time.monotonic() - began
        print(f"\rtf2torch: {label}: {share:4.0%}, {seconds:.0f} s", end=end, file=sys.stderr)
        sys.stderr.flush()

    def keep_drawing() -> None:
        if not ended.wait(_QUIET_SECONDS):
            draw("")
            while not ended.wait(_REDRAW_SECONDS):
                draw("")
            draw("\n")

    with contextlib.ExitStack() as stack:
        if _is_watched() and is_first_rank() and _drawing.acquire(blocking=False):
            stack.callback(_drawing.release)
            thread = threading.Thread(target=keep_drawing, name="tf2torch-meter", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(ended.set)
        yield advance
