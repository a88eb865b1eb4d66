import gzip
import itertools
import warnings
import zlib

import numpy as np
import pytest

from tests.support.helpers import (
    COMPRESS,
    flip,
    frames,
    header,
    ids_of,
    numbered,
    run_script,
    steps_of,
    write_raw,
)
from tf2torch import CorruptRecordError, TFRecordDataset

PAYLOADS = [b"first", b"", b"the third record", b"4" * 40]
BOUNDARIES = list(itertools.accumulate((len(payload) + 16 for payload in PAYLOADS), initial=0))


def outcome(path, data, **options):
    path.write_bytes(data)
    try:
        return list(TFRecordDataset(path, bytes, **options))
    except CorruptRecordError as error:
        assert (error.path, error.record is None, error.offset is None) == (str(path), False, False)
        return None


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("compression", COMPRESS)
def test_a_cut_is_silent_only_between_the_records_of_a_plain_file(tmp_path, compression, index):
    data = COMPRESS[compression](frames(PAYLOADS))
    silent = {0: []} if compression else {cut: PAYLOADS[:n] for n, cut in enumerate(BOUNDARIES)}
    for cut in range(len(data)):
        assert outcome(tmp_path / str(cut), data[:cut], index=index) == silent.get(cut), cut


@pytest.mark.parametrize("compression", COMPRESS)
def test_a_flipped_bit_never_gives_wrong_data(tmp_path, compression):
    data = COMPRESS[compression](frames(PAYLOADS))
    for at, bit in itertools.product(range(len(data)), (1, 128)):
        damaged = data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :]
        found = outcome(tmp_path / f"{at}-{bit}", damaged)
        assert found is None or (compression and found == PAYLOADS), (
            at
        )  # gzip's own header has slack
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            kept = outcome(tmp_path / f"{at}-{bit}-skip", damaged, on_error="skip")
        assert kept == [payload for payload in PAYLOADS if payload in kept]
        assert bool(warned) == (found is None)
        if not compression:
            hit = np.searchsorted(BOUNDARIES, at, "right") - 1
            assert kept == PAYLOADS[:hit] + PAYLOADS[hit + 1 :]


def test_an_error_names_the_file_record_and_offset(tmp_path):
    path = write_raw(tmp_path / "data", PAYLOADS)
    flip(path, BOUNDARIES[2] + 14)
    with pytest.raises(
        CorruptRecordError, match=rf"data, record 2 \(byte {BOUNDARIES[2]}\).*on_error"
    ):
        list(TFRecordDataset(path, bytes))


def test_skipping_does_not_mistake_frames_inside_a_payload_for_records(tmp_path):
    path = write_raw(tmp_path / "data", [b"a", frames([b"inner", b"inner too"]), b"c"])
    flip(path, 17)
    with pytest.warns(UserWarning, match="Skipped 1"):
        assert list(TFRecordDataset(path, bytes, on_error="skip")) == [b"a", b"c"]


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_damage_to_a_compressed_stream_keeps_what_came_before_and_the_other_files(
    tmp_path, compression
):
    numbered(tmp_path, [3000, 5], compression, padding=400)
    first = tmp_path / "part-00000"
    first.write_bytes(first.read_bytes()[: first.stat().st_size * 3 // 4] + b"\xff" * 100_000)
    with pytest.warns(UserWarning, match="part-00000"):
        ids = ids_of(TFRecordDataset(tmp_path, batch_size=50, on_error="skip"))
    assert ids == [*range(len(ids) - 5), *range(3000, 3005)]
    assert len(ids) > 2200


@pytest.mark.parametrize("batch_size", [None, 1, 4])
def test_ranks_keep_their_step_count_when_records_are_skipped(tmp_path, batch_size):
    path = numbered(tmp_path, [24], start=100) / "part-00000"
    size = path.stat().st_size // 24
    for record in range(4, 9):
        flip(path, record * size + 20)
    ranks = [
        TFRecordDataset(path, batch_size=batch_size, on_error="skip", rank=r, world_size=2)
        for r in range(2)
    ]
    with pytest.warns(UserWarning, match=r"Skipped 5 damaged record\(s\) in .*part-00000"):
        steps = [steps_of(rank) for rank in ranks]
    assert [len(rank) for rank in steps] == [len(ranks[0])] * 2
    assert {i - 100 for rank in steps for step in rank for i in step} == set(range(24)) - set(
        range(4, 9)
    )


def test_several_members_and_streams_are_all_read(tmp_path):
    data = frames(PAYLOADS)
    assert (
        outcome(
            tmp_path / "gzip",
            gzip.compress(data[:30]) + gzip.compress(b"") + gzip.compress(data[30:]) + bytes(9),
        )
        == PAYLOADS
    )
    assert outcome(tmp_path / "zlib", zlib.compress(data) * 2) == PAYLOADS * 2
    assert outcome(tmp_path / "junk", gzip.compress(data) + b"junk") is None
    assert outcome(tmp_path / "empty", gzip.compress(b"")) == []


@pytest.mark.parametrize("boundary", range(1, 30))
def test_a_gzip_header_may_straddle_two_reads(tmp_path, boundary, monkeypatch):
    first = gzip.compress(frames([bytes(range(256)) * 9]), 0)
    monkeypatch.setattr("tf2torch.storage.access._LOCAL_PORTION", len(first) + boundary)
    with gzip.open(tmp_path / "a name in the header", "wb") as second:
        second.write(frames(PAYLOADS))
    assert (
        outcome(tmp_path / "data", first + (tmp_path / "a name in the header").read_bytes())[1:]
        == PAYLOADS
    )


@pytest.mark.parametrize("size", [35_615, 559_903, 40_056])
def test_a_plain_file_that_starts_like_a_compressed_one_is_plain(tmp_path, size):
    assert outcome(tmp_path / "data", frames([bytes(size)])) == [bytes(size)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"age,income\n31,low\n", "no TFRecord file"),
        (gzip.compress(b"age,income\n31,low\n", mtime=0), "no TFRecord file"),
        (b"hi", "too short"),
    ],
)
def test_a_file_of_another_kind_is_named_as_such(tmp_path, content, message):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(CorruptRecordError, match=message):
        TFRecordDataset(tmp_path / "data")


def test_huge_lengths_are_refused_without_allocating_them(tmp_path):
    for name, length in [("over", 2**31 + 1), ("absurd", 2**62), ("under", 2**31 - 1)]:
        (tmp_path / f"data-{name}").write_bytes(header(length) + bytes(100))
        (tmp_path / f"data-{name}.gz").write_bytes(gzip.compress(header(length) + bytes(100)))
    code = """
        import glob, json, resource, sys, psutil, tf2torch

        tf2torch.TFRecordDataset
        cap = psutil.Process().memory_info().vms + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        messages = []
        for path in sorted(glob.glob(sys.argv[1] + "/data-*")):
            try:
                list(tf2torch.TFRecordDataset(path, bytes))
            except tf2torch.CorruptRecordError as error:
                messages.append(str(error))
        print(json.dumps(messages))
    """
    messages = run_script(tmp_path, code, tmp_path)
    assert ["2 GiB" in message for message in messages] == [True] * 4 + [False] * 2
    assert all("the file ends after 112" in message for message in messages[4:])
