"""What a spec needs to know about the batch that it is decoding."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.errors import CorruptRecordError, Place, SchemaError

Allocator = Callable[[tuple[int, ...], torch.dtype], Tensor]
Numbering = Literal["record", "timestep", "seed"]


class Stored(NamedTuple):
    """A column as the parser returns it."""

    values: "Tensor | list[bytes]"
    ends: Tensor  # byte string -> its bytes, in a joined column
    offsets: Tensor  # Feature -> its items, in a variable column
    timesteps: Tensor  # record -> its Features, in a feature list


class Context(NamedTuple):
    """Leads from an item of a feature back to its row, and from there to its record."""

    place_of: Callable[[int], Place]
    salt_of: Callable[[int], int]  # depends on the seed, the epoch and the unit alone
    numbers_of: Callable[[Numbering], NDArray[np.int64]]  # each row's, for a computed spec
    allocate: Allocator
    dropped: dict[int, str] | None  # the rows to leave out, and why; None if damage raises
    warn_once: Callable[[str], None]
    crops: dict[Any, Any]  # the random boxes drawn so far, which a row's pictures share
    # Calls a function on stretches of a list, perhaps on several threads, and gives the results.
    share: Callable[[Callable[[list[Any]], Any], list[Any]], list[Any]]
    stored: Mapping[str, Stored] = {}  # while assembling: the columns, for `Simple.helpers`
    name: str = ""  # of the feature
    levels: tuple[Tensor, ...] = ()  # the offsets that group items into rows, outermost first
    made: dict[int, Any] | None = None  # see `Spec.is_reusable`
    first_row: int = 0  # if the value being decoded is only a part of the batch
    reads_headers: bool = True  # of sound and video, while assembling, so that lengths are known

    def of(self, name: str) -> "Context":
        return self._replace(name=name, levels=())

    def within(self, offsets: Tensor) -> "Context":
        return self._replace(levels=(*self.levels, offsets))

    def row_of(self, item: int) -> int:
        for offsets in reversed(self.levels):
            item = int(np.searchsorted(offsets.numpy(), item, side="right")) - 1
        return self.first_row + item

    def rows_of(self, count: int) -> NDArray[np.int64]:
        """`row_of` for the first `count` items."""
        items = np.arange(count)
        for offsets in reversed(self.levels):
            items = np.searchsorted(offsets.numpy(), items, side="right") - 1
        return self.first_row + items

    def error(self, item: int, problem: str, advice: str = "") -> SchemaError:
        cause, place = f"feature {self.name!r} {problem}", self.place_of(self.row_of(item))
        return SchemaError(cause, advice, place=place, feature=self.name)

    def undecodable(self, item: int, problem: str) -> None:
        """Raises, or under on_error="skip" has the item's row left out."""
        row, cause = self.row_of(item), f"feature {self.name!r} {problem.rstrip('.')}."
        if self.dropped is None:
            advice = "Pass on_error='skip' to leave such records out."
            raise CorruptRecordError(cause, advice, place=self.place_of(row), feature=self.name)
        self.dropped.setdefault(row, cause)
