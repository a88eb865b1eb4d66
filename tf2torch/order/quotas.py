"""How many units a mixture takes from each member, and which."""

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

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
        self._splits: list[
            tuple[int, ...]
        ] = []  # a node, its two, and the first one's part as a ratio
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


def cycle(
    plan_of_round: Callable[[int], Plan],
    earlier: Sequence[Sequence[int]],
    taken: int,
    rank: int,
    world: int,
    lot_size: int,
) -> Iterator[tuple[int, Ids]]:
    """One rank's lots, each with its round's number, from a member read round after round.

    Units are dealt to the ranks like cards, and the deal carries on from one round into the next.
    This rank has `taken` some of its own. For each earlier shape of the run, `earlier` has how many
    each rank took; what they left is dealt again.
    """
    deal = _Deal(plan_of_round, [], 0)
    for by_rank in earlier:
        deal = deal.after(by_rank)
    card = taken * world + rank
    for number, plan, first in deal.rounds_from(card):
        seat, done = (rank - first) % world, max(0, card - first) // world
        yield from ((number, ids) for ids in Stretch(plan, seat, world).lots(done, lot_size))


class _Deal(NamedTuple):
    """The rounds that are left: those `begun`, by number, and then all from `fresh` on."""

    plan_of_round: Callable[[int], Plan]
    begun: list[tuple[int, Plan]]
    fresh: int

    def rounds_from(self, card: int) -> Iterator[tuple[int, Plan, int]]:
        """The number, plan and first card of the round that has this card, and of all later."""
        first = 0
        for number, plan in self.begun:
            if card < first + plan.size:
                yield number, plan, first
            first += plan.size
        size = self.plan_of_round(0).size
        for later in itertools.count(max(0, card - first) // size):
            yield self.fresh + later, self.plan_of_round(self.fresh + later), first + later * size

    def after(self, taken: Sequence[int]) -> "_Deal":
        """What is left once each rank has taken that many of its cards."""
        world = len(taken)
        cards = [count * world + rank for rank, count in enumerate(taken)]  # each rank's next
        left = []
        for number, plan, first in self.rounds_from(min(cards)):
            if number >= self.fresh and first > max(cards) - world:
                break
            seats = (cards[(first + seat) % world] for seat in range(world))
            wanted = np.array([max(0, card - first) // world for card in seats])
            consumed = np.minimum(wanted, np.diff(share_edges(plan.size, world)))
            rest = plan.after(consumed) if consumed.any() else plan
            left += [(number, rest)] if rest.size else []
        return _Deal(self.plan_of_round, left, number)
