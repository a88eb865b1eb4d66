"""A list of records that are located but not yet checked or parsed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tf2torch.native import _core

Integers = NDArray[np.int64]

# The table's fields. The native code reads the first five.
BUFFER, START, SIZE, FILE, OFFSET, NUMBER = range(6)
ON_DISK = -1


@dataclass(frozen=True)
class Records:
    """One column a record. Its frame is at START in buffers[BUFFER], or ON_DISK.

    A SIZE of 0 stands for a record that damage has swallowed.
    """

    table: Integers
    buffers: tuple[bytes, ...] = ()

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
        table = np.empty((6, len(numbers)), np.int64)
        table[BUFFER], table[START], table[SIZE] = ON_DISK if data is None else 0, starts, sizes
        table[FILE], table[OFFSET], table[NUMBER] = file, offsets, numbers
        return cls(table, () if data is None else (data,))

    def __len__(self) -> int:
        return int(self.table.shape[1])

    def __getitem__(self, index: slice | Integers) -> "Records":
        if isinstance(index, slice):
            return Records(self.table[:, index], self.buffers)
        return Records(self.table.take(index, axis=1), self.buffers)

    @property
    def nbytes(self) -> int:
        return int(self.table[SIZE].sum())

    @staticmethod
    def join(parts: Sequence["Records"]) -> "Records":
        if len(parts) == 1:
            return parts[0]
        table = np.concatenate([part.table for part in parts], axis=1)
        buffers: list[bytes] = []
        at = 0
        for part in parts:
            if buffers:
                row = table[BUFFER, at : at + len(part)]
                np.add(row, len(buffers), out=row, where=row != ON_DISK)
            buffers += part.buffers
            at += len(part)
        return Records(table, tuple(buffers))

    def compact(self) -> "Records":
        """The same records, holding no bytes but their own."""
        table, buffers = self.table.copy(), []
        for old in np.unique(table[BUFFER]).tolist():
            if old == ON_DISK:
                continue
            chosen = np.flatnonzero(self.table[BUFFER] == old)
            sizes = table[SIZE, chosen]
            buffers.append(_core.gather(self.buffers[old], table[START, chosen], sizes))
            table[BUFFER, chosen], table[START, chosen] = len(buffers) - 1, np.cumsum(sizes) - sizes
        return Records(table, tuple(buffers))


NO_RECORDS = Records(np.zeros((6, 0), np.int64))
