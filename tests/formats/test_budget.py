"""Uneven data stays within its memory budget, and yields what it would with any other."""

import errno
import gc
import io
import threading
import time

import fsspec
import numpy as np
import pytest
import torch

from tests.support.helpers import at_epoch, ids_of, numbered, plain, write
from tf2torch import CorruptRecordError, Fixed, Loader, SchemaError, TFRecordDataset, VarLen
from tf2torch.discovery.find import find_files
from tf2torch.engine.tasks import Task, split_heavy
from tf2torch.formats.records import NUMBER, Records
from tf2torch.formats.tfrecord.arrivals import SpillFile
from tf2torch.formats.tfrecord.catalog import Catalog
from tf2torch.formats.tfrecord.fetch import fetch
from tf2torch.formats.tfrecord.places import Places
from tf2torch.runtime.pools import Pools
from tf2torch.runtime.threads import thread_pool
from tf2torch.storage.access import Storage

FEATURES = {"id": Fixed(int), "x": VarLen(torch.int64)}


@pytest.fixture
def spills(monkeypatch):
    """The temporary files that are made."""
    made, make = [], SpillFile.__init__

    def noted(self, *descriptor):
        make(self, *descriptor)
        made.append(vars(self)["_file"])

    monkeypatch.setattr(SpillFile, "__init__", noted)
    return made


def uneven(folder, compression):
    lengths = [3] * 200 + [900] * 30 + [3] * 70
    records = ({"id": i, "x": np.arange(n) + i} for i, n in enumerate(lengths))
    path = write(folder / "a", records, compression)
    if compression:
        return path
    fsspec.filesystem("memory").put(str(path), url := f"memory:/{path}")
    return url


SHAPES = {
    "records": lambda dataset: dataset,
    "windows": lambda dataset: dataset.windows(2, stride=50, keys=["x"]),
    "packs": lambda dataset: dataset.pack("x", 500),
    "buckets": lambda dataset: dataset.bucket("x", 2000),
}


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize(("compression", "workers"), [("gzip", 0), (None, 1)])
def test_spilled_lots_give_the_same_batches(
    tmp_path, monkeypatch, spills, kind, compression, workers
):
    options = {"shuffle": True, "shuffle_buffer_mb": 0.02}
    size = None if kind == "buckets" else 8
    dataset = TFRecordDataset(uneven(tmp_path, compression), FEATURES, batch_size=size, **options)
    expected = plain(list(SHAPES[kind](dataset)))
    assert not spills
    monkeypatch.setattr("tf2torch.formats.tfrecord.fetch._SLACK", -(1 << 20))
    monkeypatch.setattr("tf2torch.formats.tfrecord.tfrecord_store._SLACK", -3000)
    assert plain(list(Loader(SHAPES[kind](at_epoch(dataset)), num_workers=workers))) == expected
    assert spills


def catalog_of(path):
    catalog = Catalog(find_files(path, Storage()), Storage(), False, 1)
    return catalog, Places(catalog)


def test_large_records_that_lie_together_are_held_only_up_to_the_budget(tmp_path, spills):
    sizes = [0] * 2000 + [1 << 20] * 30
    path = write(tmp_path / "a", ({"x": bytes(size)} for size in sizes), "gzip")
    (lot,) = fetch(*catalog_of(path), [np.arange(2030)], Pools(1), 1 << 20)
    assert sum(len(buffer) for buffer in lot.buffers if isinstance(buffer, bytes)) < 12 << 20
    assert sum(map(len, lot.compact().buffers)) == lot.nbytes > 30 << 20
    del lot
    assert [file.closed for file in spills] == [True]


def test_a_full_disk_is_explained_and_the_advice_works(tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    path = uneven(tmp_path, "gzip")
    monkeypatch.setattr("tempfile.TemporaryFile", Full)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "which native threads cannot write to"))
    monkeypatch.setattr("tf2torch.formats.tfrecord.tfrecord_store._SLACK", -(1 << 19) + 1)
    monkeypatch.setattr("tf2torch.formats.tfrecord.fetch._SLACK", -(1 << 20))
    with pytest.raises(OSError, match="Raise shuffle_buffer_mb, or set TMPDIR"):
        list(TFRecordDataset(path, shuffle=True, shuffle_buffer_mb=1))
    assert len(list(TFRecordDataset(path, shuffle=True, shuffle_buffer_mb=2))) == 300


def test_a_lot_waits_for_the_memory_of_one_that_is_still_held_until_it_is_due(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("tf2torch.formats.tfrecord.fetch._SLACK", 0)
    fsspec.filesystem("memory").put(str(numbered(tmp_path, [40]) / "part-00000"), f"{tmp_path}/a")
    (catalog, places), reads = catalog_of(f"memory:/{tmp_path}/a"), []
    places.locate(np.arange(1))
    read = catalog.storage.read
    monkeypatch.setattr(catalog.storage, "read", lambda *x: reads.append(x) or read(*x))
    lots = fetch(catalog, places, np.split(np.arange(40), 4), Pools(1), 1000)
    held = [next(lots)[-1:], next(lots)[-1:]]
    time.sleep(0.05)
    assert len(reads) == 2
    held += [lot[-1:] for lot in lots]
    assert [lot.table[NUMBER, 0] for lot in held] == [9, 19, 29, 39]


def test_a_task_is_cut_by_its_own_bytes():
    sizes = np.array([100] * 6 + [1 << 20] * 8)
    task = Task(Records.of(0, np.arange(14), 0, sizes), range(7), list(range(0, 15, 2)), 0, False)
    parts = list(split_heavy(task))
    assert [list(part.steps) for part in parts] == [[0, 1, 2, 3], [4], [5], [6]]
    assert (parts[1].bounds, parts[1].material.table[NUMBER].tolist()) == ([0, 2], [8, 9])


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_huge_records_come_whole_and_a_cut_one_is_reported(tmp_path, compression):
    payloads = [b"a", b"b" * (5 << 20), b"c" * (6 << 20), b"d"]
    path = write(tmp_path / "a", payloads, compression)
    assert list(TFRecordDataset(path, bytes, index=False)) == payloads
    assert list(TFRecordDataset(path, bytes)) == payloads
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(CorruptRecordError, match=r"record 2 .*(cut short|ends after)"):
        list(TFRecordDataset(path, bytes))


def test_a_loaded_global_shuffle_on_slow_data_is_warned_of(tmp_path):
    numbered(tmp_path, [20], "gzip")

    def loader(shuffle):
        return Loader(TFRecordDataset(tmp_path, shuffle=shuffle))

    expected, fresh = ids_of(loader("global")), loader(True)
    with pytest.warns(UserWarning, match=r"global shuffle.*set_epoch\(0\)"):
        fresh.load_state_dict(loader("global").state_dict())
    assert ids_of(fresh) == expected


def test_a_sample_too_large_to_hold_is_read_again_and_infers_the_same(tmp_path, monkeypatch):
    path = write(tmp_path / "a", [{"x": bytes(5 << 20), "n": [0] * n} for n in (1, 1, 2)])
    expected = {"n": VarLen(int), "x": Fixed(bytes)}
    assert TFRecordDataset(path).features == expected
    monkeypatch.setattr("tf2torch.schema.inference.survey._MOST_HELD", 0)
    assert TFRecordDataset(path).features == expected
    with pytest.raises(SchemaError, match=r"none of the 3 records sampled from .*record 0"):
        TFRecordDataset(path, ["y"])


def test_the_garbage_collector_ends_a_pool_without_waiting_for_its_threads():
    release, waited = threading.Event(), []

    def reading():
        with thread_pool(1) as pool:
            started = threading.Event()
            pool.submit(lambda: (started.set(), waited.append(release.wait(5))))
            yield started.wait()

    cycle = [reading()]
    next(cycle[0])
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert not waited
    release.set()
