"""Decoded images that windows still to come will use again."""

import threading
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tf2torch.order.permutation import Ids
from tf2torch.schema.image import Pixels

_NEVER = np.iinfo(np.int32).max
_MOST_FRAMES = 4096  # each costs a little time in every batch


class FrameCache:
    """For one feature in one pool of episodes, whose steps are numbered in a row.

    The order of the pool's windows is known, so the frames kept are those needed soonest. What
    is kept only changes how much is decoded, so threads may arrive in any order.
    """

    def __init__(self, firsts: Ids, size: int, steps: int, budget: int) -> None:
        """Window i takes up to `size` steps from `firsts[i]` on."""
        turns = np.full(steps + size - 1, -1, np.int32)
        turns[firsts + size - 1] = np.arange(len(firsts))
        self._turns = sliding_window_view(turns, size)  # step -> those of the windows over it
        self._budget = budget
        self._now = -1
        self._frames: dict[int, Pixels] = {}
        self._lock = threading.Lock()

    def recall(self, firsts: Ids, steps: Ids, encoded: list[bytes]) -> list[Any]:
        """Takes these windows' turn. Gives their steps' pixels where known, or else the bytes."""
        with self._lock:
            self._now = max(self._now, int(self._turns[firsts, -1].max()))
            return list(map(self._frames.get, steps.tolist(), encoded))

    def offer(self, decoded: dict[int, Pixels]) -> None:
        """Keeps those that are worth it, by step."""
        with self._lock:
            frames = self._frames | decoded
            steps = np.fromiter(frames, np.int64, len(frames))
            turns = self._turns[steps]
            next_use = np.where(turns > self._now, turns, _NEVER).min(axis=1)
            order = np.argsort(next_use)[: min(np.count_nonzero(next_use < _NEVER), _MOST_FRAMES)]
            sizes = np.array([pixels.nbytes for pixels in frames.values()])[order]
            kept = steps[order[sizes.cumsum() <= self._budget]].tolist()
            self._frames = {step: frames[step] for step in kept}
