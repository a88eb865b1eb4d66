"""The `Source` seam: all that a loader knows of where its batches come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from tf2torch.device.pinned import PinnedBudget
from tf2torch.order.epochs import Choice, Start
from tf2torch.order.state import Position
from tf2torch.ranks.resolve import Ranks
from tf2torch.runtime.slots import Slot

# Each item with the number of its step.
Items = Generator[tuple[int, Any], None, None]


class Workers(Protocol):
    """Processes that each have a copy of the source, and answer requests with its `server`."""

    def __len__(self) -> int: ...

    def map(self, requests: Iterable[Any]) -> Iterator[Any]:
        """Deals out the requests, and yields the items of the answers in that order."""

    def drain(self, request: Any) -> Iterator[Any]:
        """Sends the workers the same request in turn, until each has answered with no item."""


class Setup(NamedTuple):
    """What the one who iterates offers a pass."""

    slot: Slot = Slot()
    pinned: PinnedBudget | None = None
    # Told whether the workers may run TensorFlow, and what to seed their generators with.
    start_workers: Callable[[bool, tuple[int, ...]], Workers] | None = None
    # Each turn's records are wanted as one batch, under the number of its last step.
    joined: bool = False
    # A stock DataLoader makes as many batches without the record that evens out the ranks.
    omits_repeat: bool = False


class Repeat(NamedTuple):
    """Where a unit lies that only evens out the ranks: last in the last batch of a pass.

    Our own batches hold it alone. A stock DataLoader may put it after real ones.
    """

    batch_size: int = 1
    last_batch_size: int = 1


@dataclass(eq=False)
class Pass:
    """One iteration over one rank's share of an epoch. `items` may be drawn from any thread."""

    items: Items
    position_at: Callable[[int], Position]  # of a step that is next to be yielded
    count: int | None = None  # the epoch's steps, where they can be known
    first: int = 0  # the step at which the pass begins
    slot: Slot = field(
        default_factory=Slot
    )  # a stock DataLoader's worker takes only some of the steps
    is_light: bool = False  # native threads do the work, so a thread of its own gains nothing
    is_native: bool = False  # they also put the batches into the pinned memory that is offered
    ends_in_repeat: bool = False  # the last unit is there only to even out the ranks
    repeat: Repeat = field(default_factory=Repeat)  # where that unit lies

    def __post_init__(self) -> None:
        self.move_to(self.first)

    def move_to(self, step: int) -> None:
        self.next_step = self.first + self.slot.next_own(step - self.first)

    def rest(self, unused: int = 0) -> Start:
        """Where its remaining items begin, with the last `unused` that were handed over."""
        step, slot = self.next_step - unused, self.slot
        position = self.position_at(step if self.count is None else min(step, self.count))
        done = (step - self.first + slot.done) % slot.turn
        return Start(position, slot=slot._replace(number=0, done=done) if slot.total > 1 else None)


class Source(ABC):
    """Opens a pass at a position, and saves and loads positions. It keeps none itself."""

    has_state = True
    is_resumable = True  # within an epoch
    is_shuffled = False
    yields_records = False  # rather than batches
    yields_batches = False  # neither is set if it is not known
    yields_buckets = False  # batches whose sizes it chooses itself
    drops_last = False
    can_join = False  # whether it heeds `Setup.joined`
    is_in_step = False  # it must not be read ahead of the user
    keeps_workers = False  # a pass goes on from what the last one left in them
    ranks: Ranks | None = None  # if it divides the data among them

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def open(self, position: Position, setup: Setup) -> Pass: ...

    @abstractmethod
    def save(self, position: Position) -> dict[str, Any]: ...

    @abstractmethod
    def load(self, state: Mapping[str, Any]) -> Position: ...

    def length_at(self, position: Position) -> int:
        """`len`, in a run that stands there. A loaded state may form its units another way."""
        return len(self)

    def count_units(self) -> int | None:
        """The rows of an epoch's batches, over all ranks. None if that is not known."""
        return None

    def count_shares(self) -> int | None:
        """Among how many ranks the data is divided. None if that is not known."""
        return self.ranks.resolve()[1] if self.ranks else None

    def first_position(self) -> Position:
        return Position()

    def epoch_start(self, epoch: int, earlier: Position) -> Position:
        """Keeps what `earlier` fixes for all epochs."""
        return replace(earlier, epoch=epoch, history=())

    def announce(self, epoch: int) -> None:  # noqa: B027
        """Tells a source that counts epochs itself which one comes next."""

    def inner_choice(self) -> Choice | None:
        """The latest epoch that the user has set on such a source, past its loader."""
        return None

    def terms(self, position: Position) -> dict[str, Any]:
        """What all ranks must agree on, for their shares of that pass to add up."""
        terms = self.save(position)
        if not self.is_shuffled:
            del terms["epoch"], terms["seed"]
        return terms

    def refuse_doubt(self) -> None:
        """Raises if it cannot be sure that this process reads the right share."""
        if self.ranks:
            self.ranks.refuse_doubt()

    @property
    def runs_users_code(self) -> bool:
        """Such code may draw from the global generators, so it must not race with the loop."""
        return any(self.given().values())

    def server(self) -> Callable[[Any], Iterable[Any]]:
        """Runs in a worker, and returns the function that answers each request."""
        raise NotImplementedError

    def given(self) -> dict[str, Any]:
        """What the user gave that workers would need, by the argument's name, for `check`."""
        return {}

    def read_whole(self, epoch: int) -> Any:
        """Everything as one batch, in the files' order, whatever the rank and the shuffle."""
        raise TypeError("ResidentLoader loads a TFRecordDataset with index=True, and no mix")
