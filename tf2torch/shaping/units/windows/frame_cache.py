"""Decoded frames that windows still to come will use again."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.order.permutation import Ids

_NEVER = np.iinfo(np.int32).max
_MOST_FRAMES = 4096  # each costs a little time in every batch


class FrameCache:
    """For one feature in one lot of episodes, whose timesteps are numbered in a row.

    The order of the lot's windows is known, so the frames kept are those needed soonest. What
    is kept only changes how much is decoded, so threads may arrive in any order.
    """

    def __init__(self, anchors: Ids, offsets: Ids, timesteps: int, budget: int) -> None:
        """Window i takes the timesteps at `offsets` from `anchors[i]`."""
        # A window's turn is its place in the order. This has it by anchor, with a -1 at each end.
        self._turns = np.full(timesteps + 2, -1, np.int32)
        self._turns[anchors + 1] = np.arange(len(anchors))
        self._offsets = offsets
        self._budget = budget
        self._now = -1
        self._frames: dict[int, NDArray[Any]] = {}
        self._lock = threading.Lock()

    def recall(self, anchors: Ids, timesteps: Ids, encoded: list[bytes]) -> list[Any]:
        """Notes that these windows' turn has come. Gives each frame if known, or its bytes."""
        with self._lock:
            self._now = max(self._now, int(self._turns[anchors + 1].max()))
            return list(map(self._frames.get, timesteps.tolist(), encoded))

    def offer(self, decoded: dict[int, NDArray[Any]]) -> None:
        """Keeps those that are worth it, by timestep."""
        with self._lock:
            frames = self._frames | decoded
            timesteps = np.fromiter(frames, np.int64, len(frames))
            turns = self._turns.take(timesteps[:, None] - self._offsets + 1, mode="clip")
            next_use = np.where(turns > self._now, turns, _NEVER).min(axis=1)
            order = np.argsort(next_use)[: min(np.count_nonzero(next_use < _NEVER), _MOST_FRAMES)]
            sizes = np.array([pixels.nbytes for pixels in frames.values()])[order]
            kept = timesteps[order[sizes.cumsum() <= self._budget]].tolist()
            self._frames = {timestep: frames[timestep] for timestep in kept}
