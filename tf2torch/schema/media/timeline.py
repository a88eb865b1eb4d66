"""What `Audio` and `Video` share: a file stays encoded until it is known which steps are used."""

import functools
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tf2torch.native import Column, Kind
from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import edges_of
from tf2torch.schema.context import Context, Stored
from tf2torch.schema.media.media_file import BadMediaError
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.specs import Simple

Use = tuple[int, Ids | None]  # an item of the batch, and its steps; None for all


class Recording:
    """A `Timeline`'s unfinished item. Its `len` is its number of steps, or 0 if it is unusable."""

    def __init__(self, spec: "Timeline", stored: Any) -> None:
        self._spec, self.stored = spec, stored
        self.length: int | None = None

    def __len__(self) -> int:
        if self.length is None:
            try:
                self.length = self._spec.length_of(self._spec.open(self.stored))
            except BadMediaError:
                self.length = 0
        return self.length


class Timeline(Simple):
    """A spec for a file that holds a sequence of steps."""

    noun: ClassVar[str]
    dtype: ClassVar[torch.dtype]

    @abstractmethod
    def open(self, stored: Any) -> Any:
        """Reads a header, or raises `BadMediaError`, as `decode` may too."""

    def length_of(self, file: Any) -> int:
        return int(file.length)

    def check(self, file: Any, item: int, context: Context) -> None:
        """Raises if a usable file does not fit this spec."""

    @abstractmethod
    def decode(self, file: Any, uses: list[Use], context: Context) -> list[Any]:
        """An array [steps, ...] for each use."""

    @property
    def is_costly(self) -> bool:
        return True

    @property
    def has_timesteps(self) -> bool:
        return True

    def column(self) -> Column:
        return Column(Kind.BYTES)

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        return self.recordings(stored.values, context)

    def recordings(self, items: Any, context: Context) -> list[Recording]:
        recordings = [Recording(self, item) for item in items]
        for item, recording in enumerate(recordings if context.reads_headers else ()):
            try:
                self.check(file := self.open(recording.stored), item, context)
                recording.length = self.length_of(file)
            except BadMediaError as error:
                context.undecodable(item, f"is not usable {self.noun}: {error}")
        return recordings

    def finish(self, value: list[Recording], context: Context) -> Any:
        """A `Ragged`, or a list if the steps differ in shape."""
        arrays = self._decode_all(value, [None] * len(value), None, context)
        if (shape := self._common_shape(arrays)) is None:
            return self._as_list(arrays)
        parts = [np.empty((0, *shape), np.uint8) if x is None else x for x in arrays]
        edges = edges_of(np.array(list(map(len, parts)), np.int64))
        values = context.allocate((int(edges[-1]), *shape), self.dtype)
        if parts:
            np.concatenate(parts, out=values.numpy())
        return Ragged(values, torch.from_numpy(edges))

    def cut(
        self, value: list[Recording], steps: Ids, taken: Any, lengths: Ids, context: Context
    ) -> Any:
        """[rows, k, ...] for `steps` [rows, k] of records of these `lengths`; 0 unless `taken`."""
        arrays = self._decode_all(value, list(steps), lengths, context)
        for array, own in zip(arrays, taken, strict=True):
            if array is not None and not own.all():
                array[~own] = 0
        if (shape := self._common_shape(arrays)) is None:
            return self._as_list(arrays)
        batch = context.allocate((*steps.shape, *shape), self.dtype)
        for target, array in zip(batch.numpy(), arrays, strict=True):
            target[...] = 0 if array is None else array
        return batch

    def _decode_all(
        self, value: list[Recording], steps: list[Any], lengths: Ids | None, context: Context
    ) -> list[Any]:
        """None for an item that is left out. A file that several items use is opened once."""
        uses: dict[int, list[Use]] = {}
        for item, recording in enumerate(value):
            uses.setdefault(id(recording), []).append((item, steps[item]))
        arrays: list[Any] = [None] * len(value)
        context.share(
            functools.partial(self._decode_some, value, lengths, arrays, context), [*uses.values()]
        )
        return arrays

    def _decode_some(
        self,
        value: list[Recording],
        lengths: Ids | None,
        arrays: list[Any],
        context: Context,
        by_file: list[list[Use]],
    ) -> None:
        for uses in by_file:
            first = uses[0][0]
            try:
                self.check(file := self.open(value[first].stored), first, context)
                if lengths is not None and self.length_of(file) != lengths[first]:
                    raise context.error(
                        first,
                        f"has {self.length_of(file)} steps, but {lengths[first]} were measured.",
                        "Features that are cut into windows must have as many steps each.",
                    )
                for (item, _), array in zip(uses, self.decode(file, uses, context), strict=True):
                    arrays[item] = array
            except BadMediaError as error:
                for item, _ in uses:
                    context.undecodable(item, f"is not usable {self.noun}: {error}")

    def _common_shape(self, arrays: list[Any]) -> tuple[int, ...] | None:
        """Of a step."""
        shapes = {array.shape[1:] for array in arrays if array is not None}
        shapes = shapes or {tuple(size or 0 for size in self.last_sizes()[1:])}
        return shapes.pop() if len(shapes) == 1 else None

    def _as_list(self, arrays: list[Any]) -> list[Tensor]:
        return [torch.from_numpy(np.empty(0) if array is None else array) for array in arrays]
