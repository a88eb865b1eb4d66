"""`shuffle=True` on much data in small records: short runs, mixed in lots."""

import json
import os
import pickle

import fsspec
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tests.support.helpers import flat, flip, ids_of, mode_of, numbered, steps_of, write
from tf2torch import CorruptRecordError, Fixed, Loader, TFRecordDataset, VarLen, mix
from tf2torch.discovery.find import find_files
from tf2torch.formats.records import BUFFER, ON_DISK
from tf2torch.formats.store import Access
from tf2torch.formats.tfrecord.catalog import Catalog
from tf2torch.formats.tfrecord.lots import LotMemory, read_plain
from tf2torch.formats.tfrecord.places import Places
from tf2torch.native import _core
from tf2torch.order.permutation import digest_of
from tf2torch.order.plan import Plan, Stretch
from tf2torch.order.shuffle import Shuffle
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import native_files

COUNTS, ALL = [700, 0, 1, 799], list(range(1500))


class Described:
    """As much of a store as the choice of a shuffle may look at."""

    def __init__(self, count, size):
        self.pieces = np.array([[0, 0, count]])
        self.access = Access(size, count * size, False, False, True)


@pytest.fixture
def scaled_down(monkeypatch):
    monkeypatch.setattr("tf2torch.shaping.units.whole_records._SMALL_DATA", 0)
    monkeypatch.setattr("tf2torch.shaping.units.whole_records._FEWEST_RUNS", 20)
    monkeypatch.setattr("tf2torch.shaping.units.whole_records._FEWEST_RUNS_OF_A_MEMBER", 20)


@pytest.fixture
def paths(tmp_path, scaled_down):
    return sorted(numbered(tmp_path / "data", COUNTS, padding=100).iterdir())


def dataset(paths, **options):
    options = {"batch_size": 16, "shuffle": True, "shuffle_buffer_mb": 0.1, **options}
    return TFRecordDataset(paths, {"id": Fixed(int)}, **options)


@pytest.mark.parametrize("world", [1, 64])
@pytest.mark.parametrize(("count", "size"), [(400_000, 780), (128_000, 4100), (3_000_000, 50)])
def test_a_batch_of_sorted_data_has_nine_tenths_of_a_permutations_classes(count, size, world):
    shuffle = RecordUnits(Described(count, size), None).make_shuffle(True, 1)
    plan = Plan.of_epoch(np.array([0, count]), shuffle, 0, 0)
    ids = np.concatenate(list(Stretch(plan, world - 1, world).lots(0, shuffle.lot)))
    batches = np.sort((ids[len(ids) % 256 :] * 1000 // count).reshape(-1, 256))
    classes = 1 + (np.diff(batches) > 0).sum(1)
    assert classes.mean() >= 0.9 * 1000 * (1 - 0.999**256)


@pytest.mark.parametrize(("count", "size"), [(0, 16), (150_000, 780), (100_000, 50_000)])
def test_small_data_and_large_records_keep_the_global_shuffle(count, size):
    assert RecordUnits(Described(count, size), None).make_shuffle(True, 1).mode == "global"


def test_the_order_that_saved_states_stand_for_stays_the_same():
    plan = Plan.of_epoch(np.array([0, 50_003]), Shuffle("runs", 7, 9000), 3, 1)
    ids = plan.sequence.take(np.arange(plan.size))
    assert np.array_equal(np.sort(ids), np.arange(plan.size))
    assert np.array_equal(np.concatenate(list(Stretch(plan, 0, 1).lots(0, 9000))), ids)
    assert digest_of(ids) == "107b9da0e2aa7498"


def test_only_true_on_all_of_a_datasets_plain_records_chooses_runs(paths, tmp_path):
    assert mode_of(dataset(paths)) == "runs"
    assert mode_of(dataset(paths, shuffle="global")) == "global"
    assert mode_of(dataset(paths).subset(range(1499))) == "global"
    assert mode_of(mix([dataset(paths)], [1], steps=1)) == "runs"
    assert mode_of(dataset(numbered(tmp_path / "packed", COUNTS, "gzip", 100))) == "block"


def test_the_order_is_the_same_whoever_reads(paths):
    expected = steps_of(dataset(paths, threads=1))
    assert sorted(flat(expected)) == ALL != flat(expected)
    assert steps_of(pickle.loads(pickle.dumps(dataset(paths, threads=3)))) == expected
    assert steps_of(Loader(dataset(paths), num_workers=1)) == expected
    assert steps_of(DataLoader(dataset(paths), None, num_workers=2)) == expected


def test_resuming_continues_the_order_and_a_resize_yields_the_unseen(paths):
    before = [Loader(dataset(paths, rank=rank, world_size=3)) for rank in range(3)]
    passes = [iter(loader) for loader in before]
    seen = flat(next(batches)["id"].tolist() for batches in passes for _ in range(11))
    state = json.loads(json.dumps(before[0].state_dict()))

    def resumed(rank, world):
        loader = Loader(dataset(paths, rank=rank, world_size=world, shuffle_buffer_mb=0.05))
        loader.load_state_dict(state)
        return ids_of(loader)

    assert resumed(1, 3) == ids_of(passes[1])
    assert sorted(seen + resumed(0, 2) + resumed(1, 2)) == ALL
    with pytest.raises(ValueError, match="for 'runs' is True"):
        Loader(dataset(paths, shuffle="global")).load_state_dict(state)


def test_a_state_of_a_global_shuffle_keeps_its_order(paths):
    old, new = Loader(dataset(paths, shuffle="global")), Loader(dataset(paths))
    new.load_state_dict(old.state_dict())
    assert [ids_of(new), ids_of(new)] == [ids_of(old), ids_of(old)]


def test_damage_and_changed_files_are_reported_with_their_place(paths):
    flip(paths[3], 40)
    with pytest.raises(CorruptRecordError, match="record 0 "):
        ids_of(dataset(paths))
    with pytest.warns(UserWarning, match="Skipped 1"):
        assert sorted(ids_of(dataset(paths, on_error="skip"))) == [i for i in ALL if i != 701]
    listed = dataset(paths[:1])
    len(listed), os.utime(paths[0], (1, 1))
    with pytest.raises(CorruptRecordError, match="was changed"):
        ids_of(listed)


def test_lots_stay_within_the_budget_and_held_memory_is_never_overwritten(tmp_path):
    path = write(tmp_path / "a", ({"x": bytes([i]) * (900 if i < 20 else 9)} for i in range(200)))
    catalog = Catalog(find_files([path], Storage()), Storage(), False, 1)
    lots = np.arange(200).reshape(10, 20)[:, ::-1]
    held = list(read_plain(catalog, Places(catalog), lots, _core.Pool(2), LotMemory(), 5000))
    assert {len(records.buffers[0]) for records in held} == {5000}
    assert (held[0].table[BUFFER] == ON_DISK).sum() == 15
    for ids, records in zip(lots[1:], held[1:], strict=True):
        frames = records.compact().buffers[0]
        assert all(bytes([i]) * 9 in frames for i in ids)


def test_two_blocks_serve_lots_that_are_let_go_in_turn(tmp_path):
    catalog = Catalog(find_files([numbered(tmp_path, [200])], Storage()), Storage(), False, 1)
    blocks, tail = set(), None
    for records in read_plain(
        catalog, Places(catalog), np.arange(200).reshape(10, 20), _core.Pool(2), LotMemory(), 999
    ):
        blocks.add(records.buffers[0].ctypes.data)
        tail = records[-1:]  # and only now is the lot before it let go
        del records
    assert len(blocks) == 2 and len(tail) == 1


def test_native_reads_work_on_a_cold_cache_and_refuse_what_does_not_fit(tmp_path):
    (path := tmp_path / "a").write_bytes(data := np.random.default_rng(0).bytes(1 << 16))
    files, out = native_files([Storage().stat(str(path))]), np.zeros(9, np.uint8)
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert files.read(*np.array([[0, 0], [60_000, 5], [4, 5]]), out)
    assert out.tobytes() == data[60_000:60_004] + data[5:10]
    assert not files.read(*np.array([[0], [len(data) - 1], [2]]), out)
    for run in ([1, 0, 1], [-1, 0, 1], [0, -1, 1], [0, 0, -1], [0, 0, 10]):
        with pytest.raises(IndexError):
            files.read(*np.array(run)[:, None], out)


MIB = 1 << 20


def test_true_chooses_blocks_for_windows_packs_and_remote_files(tmp_path):
    path = write(tmp_path / "a", [{"x": [1, 2, 3]}] * 9)
    dataset = TFRecordDataset(path, {"x": VarLen(torch.int64)}, shuffle=True)
    fsspec.filesystem("memory").put(str(path), url := f"memory:/{path}")
    blocks = (
        dataset.windows(2, keys=["x"]),
        dataset.pack("x", 4),
        TFRecordDataset(url, shuffle=True),
    )
    assert [mode_of(source) for source in blocks] == ["block"] * 3
    assert mode_of(dataset) == mode_of(dataset.bucket("x", 9)) == "global"


@pytest.mark.parametrize(
    ("data_mb", "size", "buffer_mb", "has_runs"),
    [
        (128, 512, 80, True),
        (127, 512, 80, False),
        (10_000, 9000, 80, True),
        (10_000, 9500, 80, False),
        (128, 512, 1, False),
        (128, 512, 129, False),
    ],
)
def test_runs_need_much_data_small_records_and_a_fitting_buffer(data_mb, size, buffer_mb, has_runs):
    runs = RecordUnits(Described(data_mb * MIB // size, size), buffer_mb * MIB).make_shuffle(
        True, 1
    )
    assert (runs.mode == "runs") == has_runs
    assert not has_runs or runs.lot // runs.block >= 1500


@pytest.mark.parametrize(("size", "buffer_mb"), [(100, 80), (MIB, 128), (100 * MIB, 2048)])
def test_the_default_buffer_grows_to_128_records_within_its_limits(size, buffer_mb):
    assert RecordUnits(Described(1000, size), None).buffer_bytes == buffer_mb * MIB
