"""The `Units` and `Assemble` seams. Each kind of unit implements both in a file of this folder."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from tf2torch.dataset.options import ShuffleChoice
from tf2torch.dataset.parse import Parser
from tf2torch.dataset.tasks import Task, U
from tf2torch.dataset.workbench import Workbench
from tf2torch.files.records import Records
from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Shuffle


class Spans(NamedTuple):
    """What a lot of units is made of."""

    records: Ids  # the ids to read
    # [2, units]: each unit's place in `records`, and its first timestep. None for whole records.
    table: Ids | None = None


class Units(Protocol):
    """How many units there are, and which spans of which records make each. Pure arithmetic."""

    @property
    def size(self) -> int: ...

    @property
    def unit_bytes(self) -> float: ...

    def identity(self) -> dict[str, Any]:
        """What a saved state must agree with."""

    def make_shuffle(self, choice: ShuffleChoice) -> Shuffle: ...

    def groups(self, shuffle: Shuffle) -> Ids:
        """The number of units in each stretch that is best read whole."""

    def lot_size(self, shuffle: Shuffle) -> int:
        """How many units to read together, where the shuffle does not decide it."""

    def read_budget(self, shuffled: bool) -> int:
        """The bytes of records to hold while they are read and used."""

    def spans(self, ids: Ids) -> Spans: ...


class Assemble(Protocol[U]):
    """Makes batches from spans of records."""

    parser: Parser
    shape: object  # what else than the features decides a row's shape, for mixing
    is_native: bool  # whether all of the parsing is left to native threads

    def prepare(self, spans: Spans, records: Records, bench: Workbench) -> U:
        """Does what a whole lot shares. Runs in the training process."""

    def start(self, task: Task[U], bench: Workbench) -> Iterator[Any]:
        """Starts the task, and yields an item for each step; None for one whose rows are lost."""
