"""Running statistics of vectors, which can be taken of parts apart and then merged."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Draws = NDArray[np.uint32]

_FEWEST_ROWS = 16  # in a sample, however wide they are


@dataclass(frozen=True)
class Moments:
    count: int
    mean: Numbers
    squares: Numbers  # of the distances from the mean, summed
    min: Numbers
    max: Numbers

    @classmethod
    def of(cls, rows: Numbers) -> "Moments":
        mean = rows.mean(0)
        return cls(len(rows), mean, np.square(rows - mean).sum(0), rows.min(0), rows.max(0))

    @property
    def deviation(self) -> Numbers:
        return np.sqrt(self.squares / self.count)

    def merged(self, other: "Moments") -> "Moments":
        """By Chan's rule, which a large mean does not harm."""
        count = self.count + other.count
        shift, share = other.mean - self.mean, other.count / count
        squares = self.squares + other.squares + np.square(shift) * self.count * share
        extremes = np.minimum(self.min, other.min), np.maximum(self.max, other.max)
        return Moments(count, self.mean + shift * share, squares, *extremes)


class Sample:
    """All rows while they have at most `most` numbers, and then about that many.

    Each row has a fixed random *draw*, and is kept while that is below the `limit`, which falls as
    more are seen. So the sample does not depend on the order in which rows are offered.
    """

    def __init__(self, most: int) -> None:
        self._most, self._seen, self._held, self._width = most, 0, 0, 1
        self._parts: list[tuple[Numbers, Draws]] = []

    @property
    def limit(self) -> int:
        most = max(self._most, _FEWEST_ROWS * self._width)
        return (most << 32) // max(most, self._seen * self._width)

    def offer(self, rows: Numbers, draws: Draws, seen: int) -> None:
        """They stand for `seen` rows, of which the others have high draws."""
        self._seen, self._width = self._seen + seen, max(1, int(np.prod(rows.shape[1:])))
        self._keep(rows, draws)
        if self._held > 1.25 * max(self._most, 2 * _FEWEST_ROWS * self._width):
            self._thin()

    def _keep(self, rows: Numbers, draws: Draws) -> None:
        kept = draws <= self.limit - 1
        self._parts.append((rows[kept], draws[kept]))
        self._held += self._parts[-1][0].size

    def _thin(self) -> None:
        parts, self._parts, self._held = self._parts, [], 0
        while parts:
            self._keep(*parts.pop())

    def take(self) -> tuple[Any, Any]:
        """The rows and their draws, which it then no longer holds."""
        self._thin()
        rows, draws = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts.clear()
        return rows, draws
