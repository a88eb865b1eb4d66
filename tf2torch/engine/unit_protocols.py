"""The `Units` and `Assemble` seams. Each kind of unit in `shaping/units/` implements both."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tf2torch.engine.options import ShuffleChoice
from tf2torch.engine.parser import Parser
from tf2torch.engine.tasks import Task, U
from tf2torch.engine.workbench import Workbench
from tf2torch.formats.records import Records
from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Draw, Plan
from tf2torch.order.shuffle import Shuffle
from tf2torch.schema.schema import Schema


class Spans(NamedTuple):
    """What a lot of units is made of. Whole records need only the first field."""

    records: Ids  # the ids to read
    measured: NDArray[Any] | None = None  # what each was found to hold, to check as it is read
    # A column for each span. Row 0 is its record's place in `records`; `spans` describes the rest.
    table: Ids | None = None
    edges: Ids | None = None  # if a unit has several spans or records: where each unit's begin
    # Rising ids, `records` among them, that are read with these because later lots need them.
    neighbours: Ids | None = None
    share: float = 1.0  # of the buffer, which a mixture's members divide
    copies: Ids | None = None  # for each unit, as in `Records`
    ids: Ids | None = None  # of the units, if no one record stands for each
    epoch: int = 0  # of the `Draw`


class Units(Protocol):
    """How many units there are, and which spans of which records make each. Pure arithmetic."""

    noun: str  # in the plural
    is_batch: bool = False  # whether each unit is a whole batch
    are_drawn: bool = False  # whether each epoch has other ones

    @property
    def size(self) -> int: ...

    @property
    def rows(self) -> int:
        """How many an epoch's batches have in all."""
        return self.size

    @property
    def unit_bytes(self) -> float: ...

    def identity(self) -> dict[str, Any]:
        """What a saved state must agree with."""

    def with_buffer(self, size: int | None) -> "Units":
        """The same, with that much memory to shuffle in, or the default."""

    def make_shuffle(self, choice: ShuffleChoice, world: int, share: float = 1.0) -> Shuffle:
        """For a new run. The units make up that `share` of each batch, and of the buffer."""

    def arranged(self, shuffle: Shuffle) -> "Units":
        """The units that a pass yields, if the shuffle decides which records make one."""
        return self

    def cluster_edges(self, shuffle: Shuffle, draw: Draw) -> Ids:
        """The first id in each file, episode or group, whatever is best read whole; then `size`."""

    def lot_size(self, shuffle: Shuffle, share: float = 1.0) -> int:
        """How many units to read together, where the shuffle does not decide it."""

    def buffer_share(self, shuffle: Shuffle) -> float:
        """How much of the buffer that shuffle's lots need."""

    def all_records(self, most_bytes: float) -> Ids | None:
        """The store's ids for all that the units are made of, unless that takes more memory."""

    def read_budget(self, shuffled: bool) -> int:
        """The bytes of records to hold while they are read and used."""

    def spans(self, ids: Ids, draw: Draw) -> Spans: ...

    def divide(self, plan: Plan, world: int) -> Plan:
        """May split units, so that the ranks can have as many each."""
        return plan


class Assemble(Protocol[U]):
    """Makes batches from spans of records."""

    parser: Parser
    schema: Schema  # of the batches that it makes
    shape: object  # what else than the features decides a row's shape, for mixing
    is_light: bool  # whether it leaves all of the parsing to native threads
    is_native: bool  # and all else too
    lots_ahead: int = 0  # how many are prepared before they are needed

    def threads_a_step(self, rows: int) -> int:
        """How many native threads share a batch of that size. 0 if they share only whole tasks."""
        return 0

    def prepare(self, spans: Spans, records: Records, bench: Workbench) -> U:
        """Does what a whole lot shares. Runs in the training process."""

    def settle(self, lot: U) -> U:
        """Ends what `prepare` left under way, when the lot's turn comes."""
        return lot

    def start(self, task: Task[U], bench: Workbench) -> Iterator[Any]:
        """Starts the task, and yields an item for each step; None for one whose rows are lost."""
