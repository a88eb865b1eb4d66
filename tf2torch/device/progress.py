"""The epoch and step that a loader has handed over."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from tf2torch.order.state import Position
from tf2torch.runtime.arguments import integer


class Positions(Protocol):
    """What a source's positions mean."""

    def epoch_start(self, epoch: int, earlier: Position) -> Position: ...
    def save(self, position: Position) -> dict[str, Any]: ...
    def load(self, state: Mapping[str, Any]) -> Position: ...


class Pass:
    """One iteration's claim on the position. A later pass, epoch or state takes it away."""

    def __init__(self, start: Position) -> None:
        self.start = start
        self.position_after: Callable[[int], Position] = lambda steps: start
        self.steps: int | None = None
        self.handed = 0

    @property
    def position(self) -> Position:
        return self.start if self.steps is None else self.position_after(self.steps)


class Progress:
    def __init__(self, positions: Positions, epoch: int = 0) -> None:
        self._positions = positions
        self._start = positions.epoch_start(epoch, Position())
        self._pass: Pass | None = None

    @property
    def epoch(self) -> int:
        return self._start.epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next one. A position within that same epoch is kept."""
        if integer("epoch", epoch, 0) != self.epoch:
            self.move_to(self._positions.epoch_start(int(epoch), self._now()))

    def state_dict(self) -> dict[str, Any]:
        """A small, JSON-able record of the batches handed over so far."""
        return self._positions.save(self._now())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration continue where `state_dict` was called."""
        self.move_to(self._positions.load(state))

    def begin(self) -> Pass:
        # A single batch is a peek, which leaves a loaded position for the real pass.
        if self._pass and self._pass.handed > 1:
            self._start = self._positions.epoch_start(self.epoch, self._start)
        self._pass = Pass(self._start)
        return self._pass

    def hand_over(self, current: Pass, steps: int, last: bool) -> None:
        current.steps = steps
        current.handed += 1
        if last:
            self.finish(current)

    def finish(self, current: Pass) -> None:
        if current is self._pass:
            self.move_to(self._positions.epoch_start(self.epoch + 1, current.position))

    def _now(self) -> Position:
        return self._pass.position if self._pass else self._start

    def move_to(self, position: Position) -> None:
        self._start, self._pass = position, None
