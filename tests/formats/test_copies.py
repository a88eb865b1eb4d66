"""`cache_mb` keeps inflated copies of compressed files, which change nothing but the speed."""

import bz2
import errno
import gzip
import os
import pickle
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.support.helpers import at_epoch, example, flip, frames, ids_of, ints, numbered, plain
from tests.support.server import Server
from tf2torch import CorruptRecordError, Fixed, Loader, TFRecordDataset
from tf2torch.discovery.find import find_files
from tf2torch.formats.tfrecord import stream
from tf2torch.formats.tfrecord.catalog import Catalog
from tf2torch.formats.tfrecord.copies import Copies
from tf2torch.formats.tfrecord.places import Places
from tf2torch.storage.access import Storage
from tf2torch.storage.cache import BLOCKS

COUNTS = [300, 0, 300, 300]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TF2TORCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / BLOCKS


@pytest.fixture
def paths(tmp_path, cache):
    return sorted(numbered(tmp_path / "data", COUNTS, "gzip", padding=300).iterdir())


def as_bzip2(paths):
    """Local gzip is read from copies only if all of its files have one."""
    for path in list(paths):
        path.write_bytes(bz2.compress(gzip.decompress(path.read_bytes()), 1))


@pytest.fixture
def inflations(monkeypatch):
    begun, inflate = [], stream.inflate
    monkeypatch.setattr(stream, "inflate", lambda *given: begun.append(given) or inflate(*given))
    return begun


def dataset(paths, **options):
    options = {"batch_size": 16, "shuffle": "global", "shuffle_buffer_mb": 0.1, **options}
    return TFRecordDataset(paths, {"id": Fixed(int)}, **options)


def copies_in(cache):
    return sorted(cache.glob("[!.]*"))


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_each_file_is_inflated_once_for_all_ranks_and_epochs(paths, inflations, shuffle):
    def epochs(**options):
        ranks = [dataset(paths, shuffle=shuffle, rank=r, world_size=2, **options) for r in (0, 1)]
        return [(ids_of(loader), ids_of(loader)) for loader in map(Loader, ranks)]

    expected = epochs()
    inflations.clear()
    assert epochs(cache_mb=5) == expected
    assert len(inflations) == 3


@pytest.mark.filterwarnings("error")
def test_look_ups_and_resuming_inflate_nothing_once_there_are_copies(paths, inflations):
    loader = Loader(first := dataset(paths, cache_mb=5))
    next(batches := iter(loader))
    state, rest = loader.state_dict(), ids_of(batches)
    inflations.clear()
    again = pickle.loads(pickle.dumps(first))
    assert plain(again.records.__getitems__([899, 3, 3])) == [{"id": i} for i in (899, 3, 3)]
    (loader := Loader(again)).load_state_dict(state)
    assert ids_of(loader) == rest
    assert not inflations


@pytest.mark.parametrize(("megabytes", "kept"), [(0.01, 0), (0.15, 1), (0.25, 2)])
def test_a_small_cache_keeps_the_copies_that_fit(paths, cache, megabytes, kept):
    as_bzip2(paths)
    assert ids_of(dataset(paths, cache_mb=megabytes)) == ids_of(dataset(paths))
    sizes = [path.stat().st_size for path in copies_in(cache)]
    assert sum(size > 4 for size in sizes) == kept
    assert sum(sizes) <= megabytes * 2**20


HARMS = {
    "payload": lambda copies: flip(copies[0], 5000),
    "sizes": lambda copies: flip(copies[0], copies[0].stat().st_size - 20),
    "cut": lambda copies: os.truncate(copies[1], 5000),
    "deleted": lambda copies: [path.unlink() for path in copies],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_copy_still_gives_right_data_and_is_made_again(paths, cache, harm, on_error):
    expected, running = ids_of(dataset(paths)), dataset(paths, cache_mb=5, on_error=on_error)
    assert ids_of(Loader(running)) == expected
    sound = list(map(Path.read_bytes, copies_in(cache)))
    for source in (running, dataset(paths, cache_mb=5, on_error=on_error)):
        HARMS[harm](copies_in(cache))
        source.set_epoch(0)
        assert ids_of(Loader(source)) == expected
    assert list(map(Path.read_bytes, copies_in(cache))) == sound


def test_a_disk_that_fills_up_changes_nothing(paths, cache, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected, running = ids_of(dataset(paths)), dataset(paths, cache_mb=5)
    assert ids_of(Loader(running)) == expected
    HARMS["deleted"](copies_in(cache))
    monkeypatch.setattr(os, "replace", full)
    assert ids_of(Loader(at_epoch(running))) == expected
    with pytest.warns(UserWarning, match="Each look-up"):
        assert running.records[450]["id"] == 450
    assert not [entry for entry in cache.iterdir() if ".size" not in entry.name]


def test_damage_in_the_file_itself_is_still_reported(tmp_path, cache):
    data = bytearray(frames(example(id=ints(i)) for i in range(9)))
    data[-6] ^= 1
    (path := tmp_path / "a").write_bytes(gzip.compress(data))
    with pytest.raises(CorruptRecordError, match=r"/a, record 8 "):
        ids_of(dataset(path, cache_mb=5))
    assert not copies_in(cache)


def test_a_replaced_file_gets_a_new_copy(tmp_path, cache):
    for start in (1, 20):
        paths = numbered(tmp_path / "data", [9], "gzip", start=start)
        assert sorted(ids_of(dataset(paths, cache_mb=5))) == list(range(start, start + 9))


def test_remote_files_get_copies_too(paths, tmp_path, inflations):
    with Server(tmp_path / "data") as server:
        urls = [f"{server.url}/{Path(path).name}" for path in paths]
        expected = ids_of(dataset(urls))
        inflations.clear()
        assert ids_of(dataset(urls, cache_mb=5)) == ids_of(dataset(urls, cache_mb=5)) == expected
    assert len(inflations) == 3


def test_a_file_without_a_version_gets_no_copy(paths, cache):
    storage = Storage(cache_bytes=5 << 20)
    catalog = Catalog(find_files(paths[:1], storage), storage, False, 1)
    catalog.files = [replace(catalog.files[0], stamp="")]
    with mock.patch("tf2torch.formats.tfrecord.copies.writing") as writing:
        assert not Copies(catalog, Places(catalog)).prepare(np.array([0]), 1).any()
    writing.assert_not_called()


def test_a_copy_that_keeps_being_lost_is_warned_of(paths, cache):
    running = dataset(paths, cache_mb=5)
    for _ in range(2):
        expected = ids_of(running.records[i] for i in (0, 450))
        HARMS["deleted"](copies_in(cache))
    with pytest.warns(UserWarning, match="keeps being lost"):
        assert ids_of(running.records[i] for i in (0, 450)) == expected


def test_a_file_that_is_too_large_leaves_the_room_to_later_ones(tmp_path, cache):
    folder = numbered(tmp_path / "data", [4000, 300, 300], "gzip", padding=300)
    as_bzip2(folder.iterdir())
    assert ids_of(dataset(folder, shuffle=False, cache_mb=0.5)) == list(range(4600))
    assert len(copies_in(cache)) == 2


def test_a_copy_that_cannot_be_written_is_mentioned(paths, monkeypatch):
    monkeypatch.setenv("TF2TORCH_CACHE", str(paths[0] / "no folder"))
    with pytest.warns(UserWarning, match="No inflated copy could be made.*Set TF2TORCH_CACHE"):
        assert sorted(ids_of(dataset(paths, cache_mb=5))) == list(range(900))
