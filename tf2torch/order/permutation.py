"""Keyed permutations of any size, without a table of that size.

Saved states stand for the orders computed in this package. Any change to a result here needs a
new `state.VERSION`, with the old arithmetic kept for old states.
"""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]

_LARGEST_TABLE = 4096


def derive_salt(*parts: int | str) -> int:
    """Hashes its parts to 64 bits. Adding them would make seed 1, epoch 0 equal seed 0, epoch 1."""
    text = ",".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def noise(salt: int, count: int) -> Ids:
    """SplitMix64's first `count` outputs, less their lowest bit."""
    return scramble(salt, np.arange(1, count + 1))


def scramble(salt: int, numbers: Ids) -> Ids:
    """63 random bits for each of `numbers`: SplitMix64's output at that place."""
    x = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(salt)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray((x ^ (x >> np.uint64(31))) >> np.uint64(1), np.int64)


def digest_of(numbers: NDArray[Any]) -> str:
    """Stands for an array in a saved state."""
    return hashlib.sha256(np.ascontiguousarray(numbers).view(np.uint8).data).hexdigest()[:16]


class Permutation:
    """A shuffle of range(size): a four-round Feistel network, or a table when that is small.

    An index is split into a row and a column of a near-square grid just larger than `size`, so
    each round function is a table of about sqrt(size) entries and few results fall outside.
    """

    def __init__(self, size: int, salt: int) -> None:
        self.size = size
        self._table: Ids | None = None
        if size <= _LARGEST_TABLE:
            self._table = np.argsort(noise(salt, size), kind="stable")
            return
        self._bits = size.bit_length() // 2
        columns = 1 << self._bits
        self._rows = (size + columns - 1) // columns
        self._rounds = [
            (
                noise(derive_salt(salt, "row", i), columns) % self._rows,
                noise(derive_salt(salt, "column", i), self._rows) % columns,
            )
            for i in range(2)
        ]

    def take(self, positions: Ids) -> Ids:
        if self._table is not None:
            return self._table[positions]
        result = self._encrypt(positions)
        outside = np.flatnonzero(result >= self.size)
        while outside.size:
            result[outside] = self._encrypt(result[outside])
            outside = outside[result[outside] >= self.size]
        return result

    def _encrypt(self, values: Ids) -> Ids:
        row, column = values >> self._bits, values & ((1 << self._bits) - 1)
        scratch = np.empty_like(row)
        for row_shifts, column_masks in self._rounds:
            row += row_shifts.take(column, out=scratch, mode="clip")
            # row %= rows, without a division: as unsigned, a negative difference is the larger.
            np.subtract(row, self._rows, out=scratch)
            np.minimum(row.view(np.uint64), scratch.view(np.uint64), out=row.view(np.uint64))
            column ^= column_masks.take(row, out=scratch, mode="clip")
        row <<= self._bits
        row |= column
        return row
