"""Decoded frames that windows still to come will use again."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.order.permutation import Ids

_NEVER = np.iinfo(np.int64).max
_MOST_FRAMES = 4096  # each costs a little time in every batch


class FrameCache:
    """For one feature in one lot of episodes, whose timesteps are numbered in a row.

    The order of the lot's windows is known, so the frames kept are those needed soonest. What
    is kept only changes how much is decoded, so threads may arrive in any order.
    """

    def __init__(self, uses: Ids, windows: Ids, budget: int) -> None:
        """The window numbered `windows[i]` takes the timesteps `uses[i]`. Numbers rise in turn."""
        self._turns = int(windows[-1]) + 1
        # Each use as one number, which rises with its timestep and then with its turn.
        self._uses = np.append(np.sort(uses * self._turns + windows[:, None], axis=None), _NEVER)
        self._budget, self._now = budget - self._uses.nbytes, -1
        self._frames: dict[int, NDArray[Any]] = {}
        self._lock = threading.Lock()

    def recall(self, windows: Ids, timesteps: Ids, encoded: list[bytes]) -> list[Any]:
        """Notes that these windows' turn has come. Gives each frame if known, or its bytes."""
        with self._lock:
            self._now = max(self._now, int(windows.max()))
            return list(map(self._frames.get, timesteps.tolist(), encoded))

    def offer(self, decoded: dict[int, NDArray[Any]]) -> None:
        """Keeps those that are worth it, by timestep."""
        with self._lock:
            frames = self._frames | decoded
            timesteps = np.fromiter(frames, np.int64, len(frames))
            firsts = timesteps * self._turns
            turns = self._uses[np.searchsorted(self._uses, firsts + self._now + 1)] - firsts
            next_use = np.where(turns < self._turns, turns, _NEVER)
            order = np.argsort(next_use)[: min(np.count_nonzero(next_use < _NEVER), _MOST_FRAMES)]
            sizes = np.array([pixels.nbytes for pixels in frames.values()])[order]
            kept = timesteps[order[sizes.cumsum() <= self._budget]].tolist()
            self._frames = {timestep: frames[timestep] for timestep in kept}
