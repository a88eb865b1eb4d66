"""Which epoch comes next, and what a saved state says.

- A pass that ended, or was left after two or more batches, is followed by the next epoch.
- A *peek*, which is left after one batch, is followed by the same pass again. From the second peek
  in a row, each counts as a pass.
- The pass that handed over a batch most recently decides. So a loop takes its place back from a
  pass that ran inside it, and until then it stands for the state.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tf2torch.order.state import Position
from tf2torch.runtime.slots import Slot


class Start(NamedTuple):
    """Where a pass begins."""

    position: Position
    follows_peek: bool = False
    slot: Slot | None = None  # if the position is that of one of a stock DataLoader's workers


class Choice(NamedTuple):
    """The latest epoch that the user has set, or state that they have loaded."""

    serial: int = 0  # tells a choice from the same one made again
    epoch: int = 0
    loaded: Start | None = None


@dataclass(eq=False)
class Tally:
    """How far one pass has come."""

    start: Start
    rest: Callable[[], Start]  # where the items that it has not yet handed over begin
    # A StatefulDataLoader must find a finished pass at its end, rather than in the next epoch.
    rests_at_end: bool = False
    items: int = 0  # handed over
    items_a_batch: int = 1
    is_open: bool = True
    has_ended: bool = False

    @property
    def is_peek(self) -> bool:
        return self.items <= self.items_a_batch and not self.has_ended

    @property
    def is_running(self) -> bool:
        return self.is_open and not self.has_ended


class Epochs:
    """Applies those rules to the passes of one dataset or loader.

    `epoch_start` gives an epoch's first position, keeping what an earlier one fixes for all epochs.
    """

    def __init__(self, start: Start, epoch_start: Callable[[int, Position], Position]) -> None:
        self._epoch_start = epoch_start
        self.move_to(start)

    def move_to(self, start: Start) -> None:
        """The next pass begins there, and those already begun no longer count."""
        self._start = start
        self.latest: Tally | None = None  # the pass that decides what follows
        self._recent: list[Tally] = []  # that, and the two before it that were more than peeks
        self._begun: weakref.WeakSet[Tally] = weakref.WeakSet()

    def set_epoch(self, epoch: int) -> None:
        """Keeps a position within that epoch, and any pass over it that is still open."""
        kept = [one for one in self._begun if one.is_running and one.start.position.epoch == epoch]
        self.aim_at(epoch)
        self.move_to(self._start)
        self._begun.update(kept)

    def aim_at(self, epoch: int) -> None:
        """Makes it the next epoch, unless a pass that is open goes on."""
        start = self.settle()._replace(follows_peek=False)
        is_there = start.position.epoch == epoch
        self._start = start if is_there else Start(self._epoch_start(epoch, start.position))

    def next_start(self) -> Start:
        if (latest := self.latest) is None:
            return self._start
        if latest.is_peek and not latest.start.follows_peek:
            return latest.start._replace(follows_peek=True)
        following = self._epoch_start(latest.start.position.epoch + 1, latest.rest().position)
        return Start(following, follows_peek=latest.is_peek)

    def settle(self) -> Start:
        """From now on a state is that of the next pass, rather than of one that was left."""
        self._start, self.latest = self.next_start(), None
        return self._start

    def begin(self, tally: Tally) -> None:
        self._begun.add(tally)

    def count(self, tally: Tally) -> None:
        """Call this when a pass that is not the `latest` hands over a batch, or ends."""
        if tally in self._begun:
            others = [one for one in self._recent if one is not tally and not one.is_peek]
            self.latest, self._recent = tally, [*others[-2:], tally]

    def _standing(self) -> Tally | None:
        """The pass that a state describes. None if that is the next one.

        An iterator that somebody merely still holds looks like a loop around the passes after it.
        So one that has sat through two of them is passed over, until it moves again.
        """
        passes = [one for one in self._recent if not one.is_peek][-2:]
        tally = next((one for one in reversed(passes) if one.is_running), self.latest)
        return None if tally and tally.has_ended and not tally.rests_at_end else tally

    @property
    def rest(self) -> Start:
        """Where a run that resumes from now should begin."""
        tally = self._standing()
        return tally.rest() if tally else self.next_start()

    @property
    def epoch(self) -> int:
        """That of the pass under way, or else of the next."""
        tally = self._standing()
        return (tally.start if tally and tally.is_running else self.next_start()).position.epoch
