"""In a large dataset, records are found by pages of the index rather than by a table of all."""

import shutil

import numpy as np
import pytest

from tests.support.helpers import flip, ids_of, numbered
from tests.support.server import Server
from tf2torch import Fixed, TFRecordDataset
from tf2torch.formats.tfrecord.index import index_format

COUNTS = [5000, 0, 256, 1025, 1]
ALL = list(range(sum(COUNTS)))


@pytest.fixture
def folder(tmp_path):
    return numbered(tmp_path / "data", COUNTS, padding=30)


@pytest.fixture
def paged(monkeypatch):
    for name in ("_MOST_IN_TABLE", "_MOST_TO_DOWNLOAD"):
        monkeypatch.setattr(f"tf2torch.formats.tfrecord.places.{name}", 0)
    monkeypatch.setattr("tf2torch.shaping.units.whole_records._SMALL_DATA", 0)
    monkeypatch.setattr("tf2torch.shaping.units.whole_records._FEWEST_RUNS", 20)


def dataset(paths, **options):
    return TFRecordDataset(paths, {"id": Fixed(int)}, batch_size=100, **options)


@pytest.mark.parametrize("index", ["cached", "beside", "beside, without marks"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_every_way_to_read_finds_the_same_records(
    folder, paged, cache, command, monkeypatch, index, is_remote
):
    if index != "cached":
        with monkeypatch.context() as patch:
            patch.setattr(index_format, "_FEWEST_TO_MARK", 1024 if index == "beside" else 10**9)
            command("index", folder)
        shutil.rmtree(cache)
    monkeypatch.setattr("tf2torch.formats.tfrecord.places.Places._put_in_table", None)
    with Server(folder) as server:
        paths = f"{server.url}/part-{{00000..00004}}" if is_remote else folder
        assert ids_of(dataset(paths)) == ALL
        for shuffle in (True, "global"):
            assert sorted(ids_of(dataset(paths, shuffle=shuffle, shuffle_buffer_mb=0.3))) == ALL
        wanted = np.random.default_rng(0).choice(ALL, 70).tolist()
        assert ids_of(dataset(paths).records.__getitems__(wanted)) == wanted


def test_a_rank_downloads_little_of_a_remote_index(tmp_path, paged, cache, command):
    command("index", folder := numbered(tmp_path / "data", [100_000]))
    shutil.rmtree(cache)
    with Server(folder) as server:
        share = dataset(f"{server.url}/part-00000", rank=7, world_size=100)
        assert len(share) == 10
        server.sent = 0
        assert ids_of(share) == list(range(7000, 8000))
    assert server.sent < 1.3 * (folder / "part-00000").stat().st_size / 100


@pytest.mark.parametrize("harm", ["removed", "a size", "the marks"])
def test_a_harmed_index_only_costs_a_scan(folder, paged, cache, harm):
    running = dataset(folder, shuffle=True, shuffle_buffer_mb=0.3)
    assert sorted(ids_of(running)) == ALL
    largest = max(cache.glob("index-*/[!.]*"), key=lambda path: path.stat().st_size)
    if harm == "removed":
        shutil.rmtree(cache)
    else:
        flip(largest, 9000 if harm == "a size" else largest.stat().st_size - 50)
    assert sorted(ids_of(running)) == ids_of(dataset(folder)) == ALL
