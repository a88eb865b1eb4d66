"""ArrayRecord files keep every promise that TFRecord files do."""

import multiprocessing
import os
import pickle
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from torch.utils.data import DataLoader

from tests.support.array_records import write_array_documents, write_array_record
from tests.support.documents import small_groups, write_documents
from tests.support.helpers import at_epoch, example, flat, flip, ints, plain, write_raw
from tests.support.kinds import ALL, KINDS, LENGTHS, WITH_MEDIA, assert_once_each, rows_of, shaped
from tests.support.server import Server
from tf2torch import CorruptRecordError, Loader, ResidentLoader, TFRecordDataset, mix
from tf2torch.formats.array_record import array_store as store, reader

PAYLOADS = [b"record %03d." % n * (n % 5) for n in range(50)]


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    return write_array_documents(tmp_path_factory.mktemp("arrays"), LENGTHS, 3)


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    """The same records as TFRecord files."""
    return write_documents(tmp_path_factory.mktemp("twin"), LENGTHS, 3)


@pytest.mark.parametrize(
    "options",
    [
        "group_size:1",
        "group_size:7,brotli",
        "group_size:7,uncompressed,pad_to_block_boundary:true",
        "group_size:65536,transpose",
    ],
)
def test_the_records_come_as_written_however_they_were_stored(tmp_path, options):
    write_array_record(tmp_path / "a", PAYLOADS[:30], options)
    write_array_record(tmp_path / "b", [], options)
    write_array_record(tmp_path / "c", PAYLOADS[30:], options)
    dataset = TFRecordDataset(tmp_path, bytes)
    assert (len(dataset), list(dataset)) == (50, PAYLOADS)
    assert list(TFRecordDataset(tmp_path, bytes, index=False)) == PAYLOADS
    assert dataset.records.__getitems__([49, 3, 3]) == [PAYLOADS[n] for n in (49, 3, 3)]
    for shuffle in ("global", "block"):
        shuffled = list(TFRecordDataset(tmp_path, bytes, shuffle=shuffle))
        assert shuffled != PAYLOADS and sorted(shuffled) == sorted(PAYLOADS)


def test_records_are_shuffled_seeded_and_summed_as_in_tfrecord_files(arrays, twin):
    ours, theirs = (TFRecordDataset(x, ALL, batch_size=7, shuffle=True) for x in (arrays, twin))
    assert plain(list(ours)) == plain(list(theirs))
    assert TFRecordDataset(arrays).features == TFRecordDataset(twin).features
    assert ours.statistics("n")["n"].mean.item() == 29.5
    resident = ResidentLoader(TFRecordDataset(arrays, ["n"]), 60, device="cpu")
    assert next(iter(resident))["n"].tolist() == list(range(60))
    both = mix([ours, theirs], [1, 1], steps=4)
    assert sum(len(batch["n"]) for batch in both) == 28


@pytest.mark.parametrize("has_large_groups", [False, True])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in WITH_MEDIA])
def test_every_unit_comes_once_in_equal_steps_and_after_a_resize(
    tmp_path, arrays, monkeypatch, kind, has_large_groups
):
    small_groups(monkeypatch)
    if has_large_groups:
        monkeypatch.setattr(store, "_SMALL_GROUP", 100)
        arrays = write_array_documents(tmp_path, LENGTHS, 3, "group_size:8")

    def ranks(world):
        return [Loader(shaped(kind, arrays, rank=r, world_size=world)) for r in range(world)]

    loaders = ranks(2)
    epochs = [list(loader) for loader in loaders]
    assert len(epochs[0]) == len(epochs[1]) == len(loaders[0])
    assert_once_each(kind, LENGTHS, rows_of(kind, flat(epochs)), 2)
    loaders[1].set_epoch(0)
    next(iter(loaders[1]))
    state, resized = loaders[1].state_dict(), ranks(3)
    for loader in [loaders[1], *resized]:
        loader.load_state_dict(state)
    assert plain(list(loaders[1])) == plain(epochs[1][1:])
    seen = [epoch[0] for epoch in epochs] + flat(resized)
    assert_once_each(kind, LENGTHS, rows_of(kind, seen), 5)


@pytest.mark.parametrize("kind", ["filtered", "windows"])
def test_workers_forked_in_the_middle_of_a_read_give_the_same_batches(arrays, kind):
    dataset, stop = shaped(kind, arrays), threading.Event()
    alone, busy = plain(list(shaped(kind, arrays, threads=1))), TFRecordDataset(arrays, bytes)

    def read_on():
        while not stop.wait(0.002):
            list(busy)

    (thread := threading.Thread(target=read_on)).start()
    try:
        assert plain(list(Loader(dataset, num_workers=2, multiprocessing_context="fork"))) == alone
        assert plain(list(DataLoader(at_epoch(dataset), None, num_workers=2, timeout=60))) == alone
    finally:
        stop.set()
        thread.join()
    assert plain(list(pickle.loads(pickle.dumps(at_epoch(dataset))))) == alone


def test_the_state_of_other_records_is_refused(tmp_path):
    for name, payloads in [("a", [b"x", b"y"]), ("copy", [b"x", b"y"]), ("b", [b"z", b"y"])]:
        write_array_record(tmp_path / name / "data", payloads)
    state = TFRecordDataset(tmp_path / "a", bytes).state_dict()
    TFRecordDataset(tmp_path / "copy", bytes).load_state_dict(state)
    with pytest.raises(ValueError, match="fingerprint"):
        TFRecordDataset(tmp_path / "b", bytes).load_state_dict(state)


@pytest.mark.parametrize(("group", "lost"), [(1, [21]), (4, [20, 21, 22, 23])])
@pytest.mark.parametrize("index", [True, False])
def test_damage_is_raised_in_its_turn_or_skipped(tmp_path, group, lost, index):
    path = write_array_record(tmp_path / "data", PAYLOADS, f"group_size:{group},uncompressed")
    flip(path, path.read_bytes().index(PAYLOADS[21]))
    read = []
    with pytest.raises(CorruptRecordError, match=rf"record {lost[0]}: the checksum") as caught:
        read.extend(TFRecordDataset(path, bytes, index=index))
    assert (read, caught.value.record, caught.value.offset) == (PAYLOADS[: lost[0]], lost[0], None)
    with pytest.warns(UserWarning, match="Skipped"):
        read = list(TFRecordDataset(path, bytes, index=index, on_error="skip"))
    assert read == [payload for n, payload in enumerate(PAYLOADS) if n not in lost]


def test_no_flipped_bit_changes_a_record(tmp_path):
    path = write_array_record(tmp_path / "data.array_record", PAYLOADS[1:3])
    good, refused = path.read_bytes(), 0
    for at in [*range(0, 360, 5), *range(reader.BLOCK, reader.BLOCK + 120, 5)]:
        flip(path, at, 16)
        try:
            assert list(TFRecordDataset(path, bytes)) == PAYLOADS[1:3]
        except CorruptRecordError:
            refused += 1
        path.write_bytes(good)
    assert refused > 50


@pytest.mark.parametrize("size", [0, 5, 1000, reader.BLOCK, 2 * reader.BLOCK - 1])
def test_a_file_that_is_cut_short_is_an_error_or_skipped_whole(tmp_path, size):
    write_array_record(tmp_path / "a.array_record", PAYLOADS)
    os.truncate(write_array_record(tmp_path / "b.array_record", PAYLOADS), size)
    with pytest.raises(CorruptRecordError, match=r"b\.array_record.*cut short"):
        list(TFRecordDataset(tmp_path, bytes))
    with pytest.warns(UserWarning, match="Skipped a whole file"):
        assert list(TFRecordDataset(tmp_path, bytes, on_error="skip")) == PAYLOADS


def test_a_file_that_changes_or_goes_is_never_skipped(tmp_path):
    path = write_array_record(tmp_path / "data", PAYLOADS)
    dataset = TFRecordDataset(path, bytes, on_error="skip")
    assert list(dataset) == PAYLOADS
    os.utime(write_array_record(path, PAYLOADS[::-1]), (1, 1))
    with pytest.raises(CorruptRecordError, match="was changed"):
        list(dataset)
    path.unlink()
    with pytest.raises(FileNotFoundError):
        list(dataset)


def test_only_a_task_is_in_memory_and_few_files_are_open(tmp_path, monkeypatch):
    for number in range(40):
        write_array_record(tmp_path / f"{number}", [bytes([number]) * 100_000] * 5)
    loaded, load, process = [], store.ArrayRecordStore.load, psutil.Process()
    monkeypatch.setattr(
        store.ArrayRecordStore, "load", lambda s, some: loaded.append(len(some)) or load(s, some)
    )
    monkeypatch.setattr(resource, "getrlimit", lambda _: (64, 64))
    dataset = TFRecordDataset(tmp_path, bytes, batch_size=10, shuffle=True)

    def open_here():
        return sum(file.path.startswith(str(tmp_path)) for file in process.open_files())

    assert sorted(payload[0] for payload in flat(dataset)) == sorted([*range(40)] * 5)
    assert (sum(loaded), max(loaded), 0 < open_here() <= 8) == (200, 20, True)


@pytest.mark.parametrize("name", ["data.array_record", "data"])
def test_a_remote_file_is_refused_with_the_fix(tmp_path, name):
    write_array_record(tmp_path / name, PAYLOADS)
    refusal = pytest.raises((ValueError, CorruptRecordError), match=r"ArrayRecord.*local disk\b")
    with Server(tmp_path) as server, refusal:
        list(TFRecordDataset(f"{server.url}/{name}", bytes))


@pytest.mark.parametrize("names", [("a.array_record", "a.tfrecord"), ("a", "b")])
def test_a_folder_in_both_formats_is_refused_rather_than_read_twice(tmp_path, names):
    write_array_record(tmp_path / names[0], PAYLOADS)
    write_raw(tmp_path / names[1], PAYLOADS)
    with pytest.raises(ValueError, match="one format"):
        list(TFRecordDataset(tmp_path, bytes, on_error="skip"))


def test_a_tfrecord_file_is_one_whatever_its_name(tmp_path):
    assert list(TFRecordDataset(write_raw(tmp_path / "a.array_record", [b"x"]), bytes)) == [b"x"]


def test_without_the_package_the_error_names_the_extra(arrays, monkeypatch):
    monkeypatch.setitem(sys.modules, "array_record.python.array_record_module", None)
    with pytest.raises(ImportError, match=r"tf2torch\[array-record\]"):
        TFRecordDataset(arrays, bytes)


def test_a_forked_child_reads_after_starting_threads_and_whatever_python_prints(
    tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome to the cluster', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    write_array_record(tmp_path / "a", [example(id=ints(n)) for n in range(20)])
    records = TFRecordDataset(tmp_path / "a").records
    assert records[3]["id"] == 3

    def read():
        with ThreadPoolExecutor(8) as pool:  # on the stacks of the package's dead threads
            list(pool.map(time.sleep, [0.02] * 8))
        assert records[5]["id"] == 5

    (child := multiprocessing.get_context("fork").Process(target=read)).start()
    child.join()
    assert child.exitcode == 0
