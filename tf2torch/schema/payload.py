"""The spec for records that are no Examples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tf2torch.native import Column, Form, Kind
from tf2torch.schema.computed import Computed
from tf2torch.schema.context import Context, Stored
from tf2torch.schema.specs import Spec


@dataclass(frozen=True)
class Payload(Spec):
    """The whole record, of any proto, as `bytes`. A batch is a list.

    `derive` and `filter` take it like any feature. Only `RecordId`, `StepId` and `Seed` can stand
    beside it.

    >>> dataset = TFRecordDataset(paths, {"record": Payload(), "seed": Seed()})
    >>> dataset.derive(lambda r: {"id": Scenario.FromString(r["record"]).id}, keys="record")
    """

    dtype: ClassVar[type] = bytes

    def among(self, specs: Mapping[str, Spec]) -> Spec:
        if len(stored := [k for k, spec in specs.items() if not isinstance(spec, Computed)]) > 1:
            raise ValueError(
                f"Payload() is the whole record, unparsed, so it must be the only one of {stored}. "
                "Make the others from it with derive()."
            )
        return self

    def columns(self, key: str) -> dict[str, Column]:
        return {key: Column(Kind.BYTES)}

    def form(self) -> Form | None:
        return Form()

    def build(self, stored: Mapping[str, Stored], rows: int, context: Context) -> Any:
        return stored[context.name].values

    @property
    def has_timesteps(self) -> bool:
        return False
