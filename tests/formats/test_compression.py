"""Each way to compress a file is read, or named with a way to unpack it."""

import bz2
import gzip
import lzma
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from tests.support.helpers import example, frames, ids_of, ints, strings, varint
from tf2torch import CorruptRecordError, Loader, TFRecordDataset, TFRecordWriter
from tf2torch.formats.tfrecord.compression import inflate
from tf2torch.formats.tfrecord.diagnosis import UNKNOWN, diagnose

READ = {"gzip": gzip.compress, "zlib": zlib.compress, "bzip2": bz2.compress, "xz": lzma.compress}
NOISE = np.random.default_rng(0).bytes(1 << 16)


def records(start, stop):
    return frames(example(id=ints(i), x=strings(NOISE[i * 50 :][:50])) for i in range(start, stop))


@pytest.mark.parametrize("kind", READ)
def test_members_are_read_shuffled_and_resumed_through_a_cached_index(tmp_path, kind):
    (tmp_path / "a").write_bytes(READ[kind](records(0, 30)) + READ[kind](records(30, 60)))
    (tmp_path / "b").write_bytes(READ[kind](b""))
    assert ids_of(TFRecordDataset(tmp_path)) == list(range(60))
    before, after = (Loader(TFRecordDataset(tmp_path, batch_size=7, shuffle=True)) for _ in "12")
    seen = ids_of([next(iter(before))])
    after.load_state_dict(before.state_dict())
    assert sorted(seen + ids_of(after)) == list(range(60))


@pytest.mark.parametrize("kind", READ)
@settings(max_examples=15)
@given(st.lists(st.sampled_from([0, 1, 90, 3000, 1 << 16]), max_size=8), st.integers(1024, 5000))
def test_members_may_end_anywhere_in_what_is_read(kind, sizes, piece):
    members = [NOISE[:size] for size in sizes] + [bytes(200_000)]
    stored = b"".join(map(READ[kind], members)) + bytes(2000)
    pieces = (stored[at : at + piece] for at in range(0, len(stored), piece))
    assert b"".join(inflate(pieces, kind, None)) == b"".join(members)


@pytest.mark.parametrize("kind", ["bzip2", "xz"])
@pytest.mark.parametrize("how", ["cut", "flipped"])
def test_a_broken_member_is_an_error_and_skipping_keeps_those_before(tmp_path, kind, how):
    second = bytearray(READ[kind](records(30, 60)))
    second[len(second) // 2] ^= 0xFF
    second = READ[kind](records(30, 60))[:100] if how == "cut" else second
    (tmp_path / "a").write_bytes(READ[kind](records(0, 30)) + second)
    with pytest.raises(CorruptRecordError):
        list(TFRecordDataset(tmp_path, bytes))
    with pytest.warns(UserWarning, match="Skipped"):
        found = ids_of(TFRecordDataset(tmp_path, on_error="skip"))
    assert found[:30] == list(range(30))
    assert len(set(found)) == len(found) < 60


def hadoop_snappy(data):
    """One block, of one literal."""
    block = varint(len(data)) + bytes([61 << 2]) + struct.pack("<H", len(data) - 1) + data
    return struct.pack(">II", len(data), len(block)) + block


@pytest.mark.parametrize(
    ("compress", "name", "unpack"),
    [
        (lambda data: gzip.compress(gzip.compress(data)), "compressed twice", gzip.decompress),
        (lambda data: zlib.compress(data)[2:-4], "raw deflate", lambda x: zlib.decompress(x, -15)),
        (hadoop_snappy, "Hadoop's Snappy", None),
    ],
)
def test_a_sound_file_that_is_not_read_is_not_called_damaged(tmp_path, compress, name, unpack):
    (path := tmp_path / "a").write_bytes(compress(records(0, 9)))
    with pytest.raises(CorruptRecordError, match=name) as error:
        TFRecordDataset(path)
    with pytest.warns(UserWarning, match=name) as warned:
        len(TFRecordDataset(path, bytes, on_error="skip"))
    assert "damage" not in f"{error.value} {warned[0].message}".replace(str(path), "")
    if unpack:
        path.write_bytes(unpack(path.read_bytes()))
        assert ids_of(TFRecordDataset(path)) == list(range(9))


def test_a_ruined_first_header_is_taken_for_no_other_format():
    sound = records(0, 9)
    for place in range(12):
        for value in set(range(0, 256, 5)) - {sound[place]}:
            assert diagnose(sound[:place] + bytes([value]) + sound[place + 1 :], False) == UNKNOWN


def test_the_advice_for_tensorflows_snappy_works(tmp_path, tf):
    path, payloads = str(tmp_path / "a"), [example(id=ints(i)) for i in range(500)]
    stored = tf.data.Dataset.from_tensor_slices(payloads)
    tf.data.experimental.TFRecordWriter(path, "SNAPPY").write(stored)
    with pytest.raises(CorruptRecordError, match="TensorFlow's Snappy"):
        TFRecordDataset(path)
    with TFRecordWriter(tmp_path / "b") as writer:
        for record in tf.data.TFRecordDataset(path, "SNAPPY").as_numpy_iterator():
            writer.write(record)
    assert ids_of(TFRecordDataset(tmp_path / "b")) == list(range(500))


@pytest.mark.parametrize(
    ("magic", "name"), [(b"\x28\xb5\x2f\xfd", "Zstandard"), (b"\x04\x22\x4d\x18", "LZ4")]
)
def test_a_compression_that_is_not_read_is_named(tmp_path, magic, name):
    (tmp_path / "a").write_bytes(magic + bytes(50))
    with pytest.raises(CorruptRecordError, match=name):
        TFRecordDataset(tmp_path / "a")
