import base64
import os
import shutil
import sys

import pytest

from tests.support.helpers import flip, ids_of, numbered, run, write
from tf2torch import CorruptRecordError, TFRecordDataset
from tf2torch.compat.tfrecord.tools import create_index
from tf2torch.formats.tfrecord.index import indexer as index


@pytest.fixture
def scans(monkeypatch):
    scanned, scan = [], index.scan_file
    monkeypatch.setattr(
        index, "scan_file", lambda file, *rest: scanned.append(file) or scan(file, *rest)
    )
    return scanned


def test_a_file_is_scanned_once_and_again_when_it_changes(tmp_path, scans):
    numbered(tmp_path, [5, 3])
    assert [len(TFRecordDataset(tmp_path)) for _ in range(2)] == [8, 8]
    assert (len(scans), sorted(os.listdir(tmp_path))) == (2, ["part-00000", "part-00001"])
    numbered(tmp_path, [7])
    assert (len(TFRecordDataset(tmp_path)), len(scans)) == (10, 3)


def test_a_replacement_of_the_same_size_and_time_is_noticed(tmp_path):
    path = write(tmp_path / "data", [b"a" * 16, b"b" * 16])
    before = path.stat()
    assert len(TFRecordDataset(path, bytes)) == 2
    write(path, [b"c" * 48])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list(TFRecordDataset(path, bytes)) == [b"c" * 48]


def test_large_records_are_indexed_by_their_headers(tmp_path):
    assert ids_of(TFRecordDataset(numbered(tmp_path, [30], padding=70_000))) == list(range(30))


def test_any_damage_to_a_cached_index_only_costs_a_scan(tmp_path, cache):
    numbered(tmp_path, [6])
    len(TFRecordDataset(tmp_path))
    (stored,) = cache.glob("index-1/*")
    good = stored.read_bytes()
    for at in range(len(good)):
        for damaged in (good[:at], good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :]):
            stored.write_bytes(damaged)
            assert ids_of(TFRecordDataset(tmp_path, ["id"])) == list(range(6))


def test_a_cache_that_is_removed_unwritable_or_full_is_done_without(tmp_path, cache, monkeypatch):
    import resource
    import signal

    folder = numbered(tmp_path / "data", [500, 3])
    dataset = TFRecordDataset(folder, shuffle=True)
    len(dataset)
    shutil.rmtree(cache)
    assert sorted(ids_of(dataset)) == list(range(503))

    shutil.rmtree(cache)
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        ids = ids_of(TFRecordDataset(folder))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (ids, list(cache.glob("*/*"))) == (list(range(503)), [])

    monkeypatch.setenv("TF2TORCH_CACHE", str(folder / "part-00000" / "not a folder"))
    assert ids_of(TFRecordDataset(folder)) == list(range(503))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_an_index_beside_the_data_travels_with_it(tmp_path, scans, compression):
    numbered(tmp_path / "here", [5, 0, 3], compression)
    for name in ["part-00000", "part-0000[12]"]:  # the second run keeps the first one's entries
        run(sys.executable, "-m", "tf2torch", "index", tmp_path / "here" / name)
    there = shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copyfile)
    assert (ids_of(TFRecordDataset(there)), scans) == (list(range(8)), [])
    numbered(there, [6], compression)
    assert (len(TFRecordDataset(there)), len(scans)) == (9, 1)
    flip(there / "tf2torch.index", 40)
    with pytest.warns(UserWarning, match="Ignoring the index"):
        assert len(TFRecordDataset(there)) == 9


def test_a_version_1_index_stays_readable(tmp_path, scans):
    write(tmp_path / "data", [b"one", b"three"])
    (tmp_path / "tf2torch.index").write_bytes(
        base64.b64decode(
            "VEYyVElEWAoBAAAAwINX+KEAAAAAAAAAeyJkYXRhIjp7InNpemUiOjQwLCJzdGFtcCI6IjE3OTgxODEy"
            "NDI3MDQyNzMyNjQiLCJ0YWlsIjo0MTAzNTk3NTUwLCJjb21wcmVzc2lvbiI6Im5vbmUiLCJjb3VudCI6"
            "MiwicmVjb3JkX2J5dGVzIjo0MCwiZ2FwcyI6W10sImp1bXBzIjpbXSwic2l6ZXMiOlswLDI2MTg4ODk3"
            "NjFdfX0TAAAAFQAAAA=="
        )
    )
    assert (list(TFRecordDataset(tmp_path, bytes)), scans) == ([b"one", b"three"], [])


@pytest.mark.parametrize("name", ["data.idx", "data.tfrecord.idx", "data.tfindex", "data.index"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: (text + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").rstrip().encode(),
    ],
)
def test_a_text_index_is_used_however_it_was_saved(tmp_path, scans, name, save):
    path = write(tmp_path / "data.tfrecord", [{"id": 10**i} for i in range(9)])
    create_index(path, tmp_path / name)
    (tmp_path / name).write_bytes(save((tmp_path / name).read_text()))
    assert (ids_of(TFRecordDataset(tmp_path)), scans) == ([10**i for i in range(9)], [])


@pytest.mark.parametrize(
    "text",
    ["0 17\n17 18\n", "0 18\n18 17\n35 19\n", "words\n", "", "0 54\n", "0 99999999999999999999\n"],
)
def test_a_text_index_that_does_not_fit_is_ignored(tmp_path, text):
    write(tmp_path / "data", [b"a", b"bb", b"ccc"])
    (tmp_path / "data.idx").write_text(text)
    with pytest.warns(UserWarning, match="Ignoring the index"):
        assert list(TFRecordDataset(tmp_path, bytes)) == [b"a", b"bb", b"ccc"]


def test_a_text_index_wrong_where_it_is_not_sampled_is_an_error_at_that_record(tmp_path):
    write(tmp_path / "data", [b"a"] * 8)
    (tmp_path / "data.idx").write_text("0 17\n17 34\n51 17\n68 17\n85 17\n102 17\n119 17\n")
    with pytest.raises(CorruptRecordError, match=r"record 1 .* not where the index says"):
        list(TFRecordDataset(tmp_path, bytes))


def test_a_rank_loads_offsets_only_for_the_files_that_it_reads(tmp_path, monkeypatch):
    loaded, sizes = [], index.Indexer.sizes
    monkeypatch.setattr(
        index.Indexer,
        "sizes",
        lambda self, file, i: loaded.append(file.path[-1]) or sizes(self, file, i),
    )
    assert ids_of(TFRecordDataset(numbered(tmp_path, [4] * 8), rank=1, world_size=4)) == list(
        range(8, 16)
    )
    assert loaded == ["2", "3"]
