"""A loader's progress, which trainers know as its `sampler`."""

import contextlib
import math
from collections.abc import Generator, Mapping
from typing import Any

from tf2torch.engine.progress import Progress
from tf2torch.engine.source import Items, Pass, Repeat, Source
from tf2torch.hosts import lightning
from tf2torch.order.epochs import Start, Tally
from tf2torch.runtime.sized import length_or_none


class LoaderProgress(Progress):
    """Its passes also count for its `leader`, so that the next loader goes on from this one."""

    def __init__(self, source: Source, leader: Progress | None = None) -> None:
        super().__init__(source, leader)
        # What an integration needs to know of the item that was handed over most recently.
        self.handed_last = False
        self.handed_repeat: Repeat | None = None
        self.finds_last = False  # whether to draw one item early where the count is unknown
        self._is_resuming = False  # a state is loaded, and Lightning has not yet set an epoch
        self._resumed: Tally | None = None  # the pass that began at the loaded state
        self._running: list[Pass] = []  # the passes that are open
        self._recovered: Any = None  # the state that Lightning forgot, once it is loaded
        self._behind_lightning = 0  # epochs

    def set_epoch(self, epoch: int) -> None:
        if fit := lightning.epoch_start(self):
            epoch = self._from_lightnings(epoch, fit)
        super().set_epoch(epoch)
        self.source.announce(epoch)

    def _from_lightnings(self, epoch: int, fit: lightning.EpochStart) -> int:
        """Our number for its epoch, which differs once a run has been resumed.

        It counts an epoch as done when `max_steps` stops it. It ends a resumed one by its own count
        of steps. And a shorter loader, which it cycles, runs several of ours within one of its own.
        """
        if fit.forgotten_state and fit.forgotten_state is not self._recovered:
            self._recovered = fit.forgotten_state
            self.load_state_dict(fit.forgotten_state)
        takes_all = fit.steps == (length_or_none(self.source) or math.inf)
        if self._is_resuming:
            self._is_resuming, loaded = False, self.next_start().position
            goes_on = fit.is_part_done or (takes_all and bool(loaded.history))
            coming = loaded.epoch + (loaded.is_within_epoch and not goes_on)
            self._behind_lightning = max(0, epoch - coming)
            if goes_on:
                return loaded.epoch
        elif resumed := self._resumed:
            self._resumed = None
            if takes_all and not resumed.has_ended and resumed.rest().position.history:
                self.epochs.move_to(resumed.rest())
                self._behind_lightning = epoch - resumed.start.position.epoch
        return max(0, epoch - self._behind_lightning)

    def state_dict(self) -> dict[str, Any]:
        if self._running and lightning.is_imported() and (early := lightning.batches_drawn_early()):
            return self.source.save(self._running[-1].rest(early).position)
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._is_resuming = True

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_resumed": None, "_running": []}

    def hand_over(self, start: Start, current: Pass, items: Items) -> Generator[Any, None, None]:
        """Yields and counts `items`: those of a pass opened at `start`, moved or transformed."""
        # A leader over another source, as a ResidentLoader's dataset is, shares only the epoch.
        leader = self.leader
        shared = [leader.epochs] if leader and leader.source is self.source else []
        counter = self.begin(start, current, *shared)
        if (loaded := self._choice.loaded) and start.position is loaded.position:
            self._resumed = counter.tally
        if self.finds_last and current.count is None:
            items = _counting(current, items)
        self._running.append(current)
        try:
            with contextlib.closing(counter.hand_over(items)) as handed:
                for item in handed:
                    self.handed_last = counter.tally.has_ended
                    is_repeat = self.handed_last and current.ends_in_repeat
                    self.handed_repeat = current.repeat if is_repeat else None
                    yield item
                    del item
        finally:
            self._running.remove(current)
            if leader and not shared and not counter.tally.is_peek:
                leader.epochs.aim_at(self.epochs.next_start().position.epoch)


def _counting(current: Pass, items: Items) -> Items:
    """Stays one item ahead, and so learns the pass's count in time for its last item."""
    held = None
    try:
        with contextlib.closing(items):
            for drawn in items:
                if held:
                    yield held
                held = drawn
    except Exception:
        if held:
            yield held
        raise
    if held:
        current.count = held[0] + 1
        yield held
