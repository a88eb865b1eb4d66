"""The specs for numbers that are computed rather than stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from tf2torch.native import Column
from tf2torch.schema.context import Context, Numbering
from tf2torch.schema.specs import Spec


class Computed(Spec):
    """An int64 for each row. It is filled in last, as one record can give many rows."""

    numbering: ClassVar[Numbering]

    def columns(self, key: str) -> dict[str, Column]:
        return {}

    def build(self, stored: Mapping[str, Any], rows: int, context: Context) -> Any:
        return torch.zeros(rows, dtype=torch.int64, device="cpu")

    def finish(self, value: Any, context: Context) -> Any:
        return torch.tensor(context.numbers_of(self.numbering), device="cpu")

    @property
    def has_timesteps(self) -> bool:
        return False


@dataclass(frozen=True)
class RecordId(Computed):
    """The record's number in the dataset's files, before any subset. `subset` takes these.

    >>> TFRecordDataset(paths, {"x": Fixed(torch.float32), "id": RecordId()})
    """

    numbering = "record"


@dataclass(frozen=True)
class StepId(Computed):
    """A window's anchor, or its first step. It is 0 for a whole record."""

    numbering = "timestep"


@dataclass(frozen=True)
class Seed(Computed):
    """A number for seeding your own augmentation, decided by the seed, the epoch and the unit.

    >>> generator = torch.Generator().manual_seed(int(record["seed"]))
    """

    numbering = "seed"

    @property
    def is_random(self) -> bool:
        return True
