"""A batch that native threads have laid out in one slab of memory, to cross to a device at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from tf2torch.schema.dtypes import dtype_of
from tf2torch.schema.ragged import Ragged, unchecked_ragged

# A tensor's start and stop in the slab, the `code` and `size` of its `Form`, and its shape.
Place = tuple[int, int, int, int, list[int]]


class LaidBatch(NamedTuple):
    """`columns` has the number of its place instead of each tensor that is in the slab.

    Small tensors come last in the slab, and those of one dtype lie side by side, in order.
    """

    slab: Tensor
    columns: dict[str, Any]
    places: list[Place]

    def view(self, place: Place) -> Tensor:
        start, stop, code, size, shape = place
        return self.slab[start:stop].view(dtype_of(code, size)).view(shape)

    def on_host(self) -> dict[str, Any]:
        """The batch, whose tensors share the slab."""
        return filled(self.columns, list(map(self.view, self.places)))


def filled(columns: dict[str, Any], tensors: Sequence[Any]) -> dict[str, Any]:
    """The `columns` of a `LaidBatch`, given the tensor for each place."""

    def other(value: Any) -> Any:
        if type(value) is not Ragged:
            return value
        parts: tuple[Any, Any] = value.values, value.offsets
        return unchecked_ragged(*(tensors[x] if type(x) is int else x for x in parts))

    return {key: tensors[x] if type(x) is int else other(x) for key, x in columns.items()}
