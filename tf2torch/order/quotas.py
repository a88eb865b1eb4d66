"""How many units a mixture takes from each member, and a lot from each lane."""

import heapq
from collections.abc import Sequence
from fractions import Fraction


class Quotas:
    """Splits any number of slots among the members. No count falls when the slots grow.

    Slots are divided in two again and again down a Huffman tree of the weights, which keeps the
    roundings on the way to any member from adding up to much more than one unit.
    """

    def __init__(self, weights: Sequence[float]) -> None:
        self._members = len(weights)
        heap = [(Fraction(weight), node) for node, weight in enumerate(weights) if weight]
        heapq.heapify(heap)
        # Each has a node, its two, and the first one's part as a ratio.
        self._splits: list[tuple[int, ...]] = []
        while len(heap) > 1:
            (light, left), (heavy, right) = heapq.heappop(heap), heapq.heappop(heap)
            node = self._members + len(self._splits)
            self._splits.append((node, left, right, *(light / (light + heavy)).as_integer_ratio()))
            heapq.heappush(heap, (light + heavy, node))
        self._root = heap[0][1]

    def counts(self, slots: int) -> list[int]:
        counts = [0] * (self._members + len(self._splits))
        counts[self._root] = slots
        for node, left, right, part, whole in reversed(self._splits):
            twice_the_share = 2 * counts[node] * part // whole
            counts[left] = (twice_the_share + 1) // 2  # the nearest number, halves going up
            counts[right] = counts[node] - counts[left]
        return counts[: self._members]
