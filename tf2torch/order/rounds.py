"""Which units a mixture's member gives each rank, round after round."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Plan, Stretch
from tf2torch.order.steps import share_edges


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
