"""What a spec needs to know about the batch that it is decoding."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from tf2torch.errors import SchemaError


class Stored(NamedTuple):
    """A column as the parser returns it."""

    values: "Tensor | list[bytes]"
    ends: Tensor  # byte string -> its bytes, in a joined column
    offsets: Tensor  # Feature -> its items, in a variable column
    steps: Tensor  # record -> its Features, in a feature list


class Origin(Protocol):
    """Where a batch's rows came from."""

    def place(self, row: int) -> str: ...

    def random_key(self, row: int) -> int:
        """Depends on the seed, the epoch and the record alone."""

    def undecodable(self, row: int, reason: str) -> None:
        """Raises, or under on_error="skip" has the row dropped."""

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor: ...


@dataclass(frozen=True)
class Context:
    """Leads from an item of a feature back to its record."""

    origin: Origin
    name: str
    levels: tuple[Tensor, ...] = ()  # offsets, outermost first

    def within(self, offsets: Tensor) -> "Context":
        return Context(self.origin, self.name, (*self.levels, offsets))

    def row_of(self, item: int) -> int:
        for offsets in reversed(self.levels):
            item = int(np.searchsorted(offsets.numpy(), item, side="right")) - 1
        return item

    def error(self, item: int, problem: str) -> SchemaError:
        place = self.origin.place(self.row_of(item))
        return SchemaError(f"{place}: feature {self.name!r} {problem}")

    def undecodable(self, item: int, problem: str) -> None:
        self.origin.undecodable(self.row_of(item), f"feature {self.name!r} {problem}")
