"""How many units a mixture takes from each member, and which."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import numpy as np

from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Plan, Stretch
from tf2torch.order.steps import share_edges


class Quotas:
    """Splits any number of slots among the members. No count falls when the slots grow.

    Slots are divided in two again and again down a Huffman tree of the weights, which keeps the
    roundings on the way to any member from adding up to much more than one unit.
    """

    def __init__(self, weights: Sequence[float]) -> None:
        self._members = len(weights)
        heap = [(Fraction(weight), node) for node, weight in enumerate(weights) if weight]
        heapq.heapify(heap)
        self._splits: list[tuple[int, int, int, Fraction]] = []
        while len(heap) > 1:
            (light, left), (heavy, right) = heapq.heappop(heap), heapq.heappop(heap)
            node = self._members + len(self._splits)
            self._splits.append((node, left, right, light / (light + heavy)))
            heapq.heappush(heap, (light + heavy, node))
        self._root = heap[0][1]

    def counts(self, slots: int) -> list[int]:
        counts = [0] * (self._members + len(self._splits))
        counts[self._root] = slots
        for node, left, right, part in reversed(self._splits):
            twice_the_share = 2 * counts[node] * part.numerator // part.denominator
            counts[left] = (twice_the_share + 1) // 2  # the nearest number, halves going up
            counts[right] = counts[node] - counts[left]
        return counts[: self._members]


def cycle(
    plan_of_round: Callable[[int], Plan],
    draws: Sequence[tuple[int, int]],
    rank: int,
    lot_size: int,
) -> Iterator[tuple[int, Ids]]:
    """One rank's lots, each with its round's number, from a member read round after round.

    `draws` has (world size, units each rank took) for each shape of the run; the last is the
    present one. Units are dealt to the ranks like cards, and the deal carries on from one round
    into the next, so at any step all ranks are in the same round or at its very end.
    """
    size = plan_of_round(0).size
    number, plan, dealt, turn = 0, plan_of_round(0), 0, 0
    for shape, (world, taken) in enumerate(draws):
        if shape and dealt:
            plan = plan.after(np.diff(share_edges(dealt, draws[shape - 1][0])))
        dealt = world * taken
        if dealt >= plan.size:
            rounds, dealt = divmod(dealt - plan.size, size)
            number += rounds + 1
            plan = plan_of_round(number)
        turn = -dealt % world  # the rank that this round's deal began with

    while True:
        seat = (rank - turn) % world
        taken = dealt // world + (seat < dealt % world)
        yield from ((number, ids) for ids in Stretch(plan, seat, world).lots(taken, lot_size))
        number, dealt, turn = number + 1, 0, (turn + plan.size) % world
        plan = plan_of_round(number)
