"""The epoch and step that have been handed to the user."""

import contextlib
import os
import warnings
from collections.abc import Callable, Generator, Mapping
from typing import Any

from tf2torch.dataset.source import Items, Pass, Repeat, Setup, Source
from tf2torch.errors import WorkerSafetyError
from tf2torch.order.state import Position
from tf2torch.runtime.arguments import integer
from tf2torch.runtime.caller import keras_is_peeking, state_that_lightning_forgot
from tf2torch.runtime.epoch import Topic
from tf2torch.runtime.workers import worker_slot

_INNER_PASS = (
    "A whole pass over this loader ran inside another, and ended the epoch, so a state saved now "
    "would skip the rest of the outer pass. To evaluate while training, make a second loader."
)


class Progress:
    """Where a source stands. Each loader has one, and so has each dataset."""

    def __init__(self, source: Source, epoch: int = 0) -> None:
        self.source = source
        self.choices_heard = 0  # how many of its dataset's `set_epoch` calls it has followed
        # What an integration needs to know of the item that was handed over most recently.
        self.handed_last = False
        self.handed_repeat: Repeat | None = None
        self.finds_last = False  # whether to draw one item early where the count is unknown
        self._recovered: Any = None  # the state that Lightning forgot, once it is loaded
        self._loaded_epoch = 0  # that of a loaded state, until a pass begins
        self._warned: set[Topic] = set()
        self.move_to(source.epoch_start(epoch, Position()))

    def move_to(self, position: Position) -> None:
        """The next pass begins there, and those already begun no longer count."""
        self._start = position
        self._passes: list[Pass] = []  # those that are open, and the latest

    @property
    def epoch(self) -> int:
        return self._start.epoch

    @property
    def position(self) -> Position:
        current = self._foremost()
        return current.position if current else self._start

    def _foremost(self) -> Pass | None:
        """The pass that has come furthest: the training loop, rather than a peek from inside it."""

        def distance(one: Pass) -> tuple[int, int]:
            return sum(steps for _, _, steps in one.position.history), one.handed

        if not self._passes:
            return None
        *earlier, latest = self._passes
        rivals = [one for one in earlier if one.is_open]
        return max([latest, *rivals], key=distance) if rivals else latest

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next one. A position within that same epoch is kept."""
        if (state := state_that_lightning_forgot(self)) and state is not self._recovered:
            self._recovered = state
            self.load_state_dict(state)
        if integer("epoch", epoch, 0) != self.epoch:
            self.move_to(self.source.epoch_start(int(epoch), self.position))

    def state_dict(self) -> dict[str, Any]:
        """A small, JSON-able record of the batches handed over so far."""
        return self.source.save(self.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration continue where `state_dict` was called."""
        self.move_to(self.source.load(state))
        self._loaded_epoch = self.epoch

    def begin(self, setup: Setup, start: Position | None = None) -> Pass:
        if ranks := self.source.ranks:
            ranks.refuse_second_sharding()
            if doubt := ranks.doubt():
                self.warn_once(Topic.RANK, doubt)
        # Not in set_epoch, which a trainer may call for a finished epoch that it does not run.
        self._warn_if_earlier(self.epoch, self._loaded_epoch)
        self._loaded_epoch = 0
        # A single batch is a peek, which leaves a loaded position for the real pass.
        if any(one.handed > 1 for one in self._passes):
            self._start = self.source.epoch_start(self.epoch, self._start)
        current = self.source.open(start or self._start, setup)
        if not keras_is_peeking():  # which can take several batches, or the epoch's last
            self._passes = [*(one for one in self._passes if one.is_open), current]
        return current

    def _warn_if_earlier(self, epoch: int, loaded: int) -> None:
        if epoch < loaded:
            self.warn_once(
                Topic.EARLIER_EPOCH,
                f"The loaded state is in epoch {loaded}, but set_epoch({epoch}) goes back, so "
                "records will be seen again. A loader's state from an epoch's last batch is "
                "already in the next epoch. To resume, load the state into a loader, and loop "
                "over range(loader.epoch, epochs).",
            )

    def warn_once(self, topic: Topic, message: str) -> None:
        if worker_slot().number == 0 and self._is_news(topic):
            warnings.warn(message, stacklevel=2)

    def _is_news(self, topic: Topic) -> bool:
        is_news = topic not in self._warned
        self._warned.add(topic)
        return is_news

    def hand_over(
        self, current: Pass, items: Items, finish: Callable[[Pass], None] | None = None
    ) -> Generator[Any, None, None]:
        """Yields and counts the pass's items, which the caller may have moved or transformed.

        `finish`, which by default moves on to the next epoch, is called once. If the last item is
        known, that is before it is yielded, because trainers stop at len() and ask for no more.
        """
        finish, is_last = finish or self._finish, False
        process, current.is_open = os.getpid(), True
        try:
            with contextlib.closing(items):
                looks_ahead = self.finds_last and current.count is None
                for step, item in _counting(current, items) if looks_ahead else items:
                    current.move_to(step + 1)
                    current.handed += 1
                    is_last = current.count is not None and current.next_step >= current.count
                    self.handed_last = is_last
                    is_repeat = is_last and current.ends_in_repeat
                    self.handed_repeat = current.repeat if is_repeat else None
                    if is_last:
                        finish(current)
                    elif current.is_overtaken:
                        self.warn_once(Topic.INNER_PASS, _INNER_PASS)
                    yield item
                    del item
                    if os.getpid() != process:
                        raise WorkerSafetyError(
                            "This iterator was started before a fork, which its threads did not "
                            "survive.",
                            "Keep the dataset rather than an iterator, and call iter() here.",
                        )
        finally:
            current.is_open = False
        if not is_last:
            finish(current)

    def _finish(self, current: Pass) -> None:
        if current in self._passes:
            for outer in self._passes[: self._passes.index(current)]:
                outer.is_overtaken = True
            self.move_to(self.source.epoch_start(self.epoch + 1, current.position))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_passes": []}


def _counting(current: Pass, items: Items) -> Items:
    """Stays one item ahead, and so learns the pass's count in time for its last item."""
    held = None
    try:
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
