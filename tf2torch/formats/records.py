"""A list of records that are located but not yet checked or parsed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, cast

import numpy as np
from numpy.typing import NDArray

from tf2torch.native import _core

Integers = NDArray[np.int64]
Memory = bytes | NDArray[np.uint8]

# The table's fields, as the native code has them too.
BUFFER, START, SIZE, FILE, OFFSET, NUMBER = range(6)
ON_DISK = -1
PLACE_BYTES = 64  # about what it takes to know where a record in memory is


def new_table(count: int) -> Integers:
    return np.empty((NUMBER + 1, count), np.int64)


class Spilled(Protocol):
    """A buffer that was moved to disk."""

    def gather(self, starts: Integers, sizes: Integers) -> bytes: ...


@dataclass(frozen=True)
class Records:
    """One column a record. Its frame is at START in buffers[BUFFER], or ON_DISK.

    A SIZE of 0 stands for a record that damage has swallowed.
    """

    table: Integers
    buffers: tuple[Memory | Spilled, ...] = ()
    tokens: tuple[object, ...] = ()  # weak references to these tell when the buffers are let go
    copies: Integers | None = None  # where an epoch has a record several times: which time this is

    @classmethod
    def of(
        cls,
        file: Integers | int,
        numbers: Integers,
        offsets: Integers | int,
        sizes: Integers | NDArray[np.uint32] | int,
        data: bytes | None = None,
        starts: Integers | int = 0,
    ) -> "Records":
        table = new_table(len(numbers))
        table[BUFFER], table[START], table[SIZE] = ON_DISK if data is None else 0, starts, sizes
        table[FILE], table[OFFSET], table[NUMBER] = file, offsets, numbers
        return cls(table, () if data is None else (data,))

    def __len__(self) -> int:
        return int(self.table.shape[1])

    def __getitem__(self, index: slice | Integers) -> "Records":
        table = self.table[:, index] if isinstance(index, slice) else self.table.take(index, axis=1)
        copies = None if self.copies is None else self.copies[index]
        return Records(table, self.buffers, self.tokens, copies)

    def as_copies(self, copies: Integers | None) -> "Records":
        return self if copies is None else replace(self, copies=copies)

    @property
    def sizes(self) -> Integers:
        sizes: Integers = self.table[SIZE]
        return sizes

    @property
    def nbytes(self) -> int:
        return int(self.table[SIZE].sum())

    @staticmethod
    def join(parts: Sequence["Records"]) -> "Records":
        if len(parts) == 1:
            return parts[0]
        table = np.concatenate([part.table for part in parts], axis=1)
        buffers: list[Memory | Spilled] = []
        at = 0
        for part in parts:
            if buffers:
                row = table[BUFFER, at : at + len(part)]
                np.add(row, len(buffers), out=row, where=row != ON_DISK)
            buffers += part.buffers
            at += len(part)
        tokens = tuple(token for part in parts for token in part.tokens)
        copies = [part.copies for part in parts if part.copies is not None]
        return Records(table, tuple(buffers), tokens, np.concatenate(copies) if copies else None)

    def compact(self) -> "Records":
        """The same records in memory, holding no bytes but their own."""
        table, buffers = self.table.copy(), []
        for old in np.unique(table[BUFFER]).tolist():
            if old == ON_DISK:
                continue
            selected, buffer = np.flatnonzero(self.table[BUFFER] == old), self.buffers[old]
            starts, sizes = table[START, selected], table[SIZE, selected]
            if isinstance(buffer, bytes | np.ndarray):
                buffers.append(_core.gather(buffer, starts, sizes))
            else:
                buffers.append(buffer.gather(starts, sizes))
            table[BUFFER, selected] = len(buffers) - 1
            table[START, selected] = np.cumsum(sizes) - sizes
        return Records(table, tuple(buffers), copies=self.copies)

    def for_parsing(self) -> tuple[tuple[Memory, ...], Integers]:
        """The buffers and the table that the native code takes, with spilled records read back."""
        own = self if {*map(type, self.buffers)} <= {bytes, np.ndarray} else self.compact()
        return cast("tuple[Memory, ...]", own.buffers), own.table


NO_RECORDS = Records(new_table(0))
