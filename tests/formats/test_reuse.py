"""Inflating into memory that is used again gives the bytes that zlib gives."""

import gzip

import numpy as np
import pytest

from tf2torch.formats.tfrecord.compression import InflateError, inflate
from tf2torch.formats.tfrecord.reuse import ReusedBytes

DATA = np.random.default_rng(0).integers(9, size=20_000, dtype=np.uint8).tobytes()
MEMBERS = gzip.compress(DATA[:7000]) + bytes(30) + gzip.compress(b"") + gzip.compress(DATA[7000:])


def inflated(stored, memory):
    def pieces():
        yield from (stored[at : at + 2000] for at in range(0, len(stored), 2000))

    parts = []
    try:
        parts.extend(inflate(pieces(), "gzip", pieces, memory))
    except InflateError as error:
        return b"".join(parts), str(error)
    return b"".join(parts), None


def test_memory_is_filled_again_only_once_nothing_refers_to_it():
    memory, addresses = ReusedBytes(100), []

    def filled(value):
        def write(room):
            (array := np.frombuffer(room, np.uint8))[:] = value
            addresses.append(array.ctypes.data)
            return len(room)

        return memory.fill(write)

    kept = filled(1)
    assert [filled(2)[0], filled(3)[0], kept] == [2, 3, b"\1" * 100]
    assert addresses[0] != addresses[1] == addresses[2]


def test_members_and_padding_are_inflated_across_pieces():
    assert inflated(MEMBERS, ReusedBytes(1500)) == (DATA, None)


@pytest.mark.parametrize(
    "stored",
    [MEMBERS[:-3], MEMBERS[:5000], MEMBERS + b"trailing rubbish", MEMBERS[:-6] + bytes(6)],
    ids=["trailer", "cut", "rubbish", "checksum"],
)
def test_damage_gives_the_same_bytes_and_error_as_without_reuse(stored):
    data, error = inflated(stored, ReusedBytes(1500))
    assert error
    assert DATA.startswith(data)
    assert (data, error) == inflated(stored, None)
