"""The native reader of gzip and zlib, against what zlib wrote."""

import gzip
import io
import shutil
import zlib

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from tests.support.helpers import flip
from tf2torch import TFRecordDataset
from tf2torch.native import _core

STRATEGIES = [zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE]


@pytest.fixture(autouse=True)
def only_natively(monkeypatch):
    monkeypatch.setattr("tf2torch.formats.tfrecord.tfrecord_store.fetch", lambda *_, **__: 1 / 0)
    monkeypatch.delattr("tf2torch.formats.tfrecord.index.scan.RecordStream")


def payload(rng, size):
    """Noise, short periods, or bytes so unevenly common that their codes are long."""
    period = rng.bytes(rng.integers(1, 40))
    skewed = rng.geometric(rng.choice([0.05, 0.5]), size).astype(np.uint8).tobytes()
    return [rng.bytes(size), (period * size)[:size], skewed][rng.integers(3)]


def framed(payloads):
    return b"".join(map(_core.frame, payloads))


def read(path, **options):
    return list(TFRecordDataset([path], bytes, **options))


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([0, 1, 300, 5000, 250_000]), min_size=1, max_size=8),
    st.sampled_from([0, 1, 9]),
    st.sampled_from(STRATEGIES),
    st.sampled_from([15, 31, 25]),
    st.integers(1, 4),
)
def test_any_stream_gives_its_records(code_path, tmp_path, sizes, level, strategy, bits, members):
    rng, stored = np.random.default_rng(sum(sizes)), b""
    payloads = [payload(rng, size) for size in sizes]
    for part in np.array_split(np.frombuffer(framed(payloads), np.uint8), members):
        member, cut = (
            zlib.compressobj(level, zlib.DEFLATED, bits, 1 + 2 * members, strategy),
            len(part) // 3,
        )
        stored += member.compress(part[:cut]) + member.flush(zlib.Z_SYNC_FLUSH)
        stored += member.compress(part[cut:]) + member.flush() + bytes(members % 2)
    (tmp_path / "a").write_bytes(stored)
    assert read(tmp_path / "a") == payloads


def test_a_header_may_have_every_optional_field(tmp_path):
    with gzip.GzipFile("a name", "wb", fileobj=(out := io.BytesIO())) as file:
        file.write(framed([b"one", b"two"]))
    named, body = out.getvalue()[:17], out.getvalue()[17:]
    head = named[:3] + b"\x1e" + named[4:10] + b"\3\0abc" + named[10:] + b"a comment\0"
    (tmp_path / "a").write_bytes(head + zlib.crc32(head).to_bytes(4, "little")[:2] + body)
    assert read(tmp_path / "a") == [b"one", b"two"]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
@pytest.mark.parametrize("fate", ["kept", "removed", "table damaged", "points damaged"])
def test_entry_points_change_nothing_that_is_read(tmp_path, cache, compress, fate):
    rng = np.random.default_rng(0)
    payloads = [b"%d" % n + payload(rng, rng.choice([10, 9000])) for n in range(1000)]
    (path := tmp_path / "a").write_bytes(compress(framed(payloads), 1))
    options = {"shuffle": True, "shuffle_buffer_mb": 1, "threads": 3}
    shuffled = read(path, **options)
    (entries,) = cache.glob("entries-*/[!.]*")
    assert entries.stat().st_size > 5 << 15
    if fate == "removed":
        entries.unlink()
    for at in {"table damaged": [9], "points damaged": range(999, 5 << 15, 9999)}.get(fate, ()):
        flip(entries, at)
    assert read(path, **options) == shuffled != payloads and sorted(shuffled) == sorted(payloads)
    shares = [read(path, rank=rank, world_size=4, threads=3) for rank in range(4)]
    assert [each for share in shares for each in share] == payloads
    assert sorted(read(path, **options | {"shuffle": "global"})) == sorted(payloads)


def test_entry_points_are_made_where_the_index_came_from_elsewhere(tmp_path, cache, command):
    payloads = [b"%d" % n + bytes(20_000) for n in range(1000)]
    (path := tmp_path / "a").write_bytes(gzip.compress(framed(payloads), 1))
    command("index", path)
    shutil.rmtree(cache)
    assert read(path) == payloads and not list(cache.glob("entries-*/[!.]*"))
    assert read(path, rank=3, world_size=4) == payloads[750:]
    assert len(list(cache.glob("entries-*/[!.]*"))) == 1
