"""Keyed permutations of any size, without a table of that size.

Saved states stand for the orders computed in this package. Any change to a result here needs a
new `state.VERSION`, with the old arithmetic kept for old states.
"""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.native import _core

Ids = NDArray[np.int64]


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


def permutation_salts(size: int, salt: int) -> list[int]:
    """What the native code takes: one for a table, or one for each round of a Feistel network."""
    if size <= _core.LARGEST_TABLE:
        return [salt]
    return [derive_salt(salt, side, turn) for turn in range(2) for side in ("row", "column")]


class Permutation:
    """A shuffle of range(size)."""

    def __init__(self, size: int, salt: int) -> None:
        self.size, self.native = size, _core.Permutation(size, permutation_salts(size, salt))

    def take(self, positions: Ids) -> Ids:
        self.native.take(positions, taken := np.empty(len(positions), np.int64))
        return taken

    def shuffled(self, values: Ids) -> Ids:
        """`values[self.take(np.arange(size))]`, in one pass."""
        self.native.shuffle(values, taken := np.empty(self.size, np.int64))
        return taken
