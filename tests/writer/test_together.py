"""Output to a URL, or from several ranks, appears whole or not at all, and needs no scan."""

import contextlib
import errno
import shutil

import fsspec
import pytest

from tests.support.helpers import ids_of, run_script
from tf2torch import Fixed, TFRecordDataset, TFRecordWriter, from_tfds, to_tfds
from tf2torch.storage.remote.client import Remote

ID = {"id": Fixed(int)}


@pytest.fixture(params=["s3", "memory", "disk"])
def place(request, tmp_path):
    """A folder, and its storage options."""
    if request.param == "s3":
        return f"s3://written/{tmp_path.name}", request.getfixturevalue("s3")
    return f"memory://{tmp_path.name}" if request.param == "memory" else str(tmp_path), None


def write_ids(place, ids, name="a", **options):
    with TFRecordWriter(f"{place[0]}/{name}", storage_options=place[1], **options) as writer:
        writer.write_batch({"id": list(ids), "pad": [bytes(280)] * len(ids)})
    return writer.paths


def names(place):
    files, folder = fsspec.url_to_fs(place[0], **place[1] or {}, skip_instance_cache=True)
    return sorted(name.rpartition("/")[2] for name in files.ls(folder, detail=False))


def read(place):
    return ids_of(TFRecordDataset(place[0], ID, storage_options=place[1]))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_shards_replace_older_ones_and_nobody_scans_them(place, cache, monkeypatch, compression):
    write_ids(place, range(100, 110), shard_mb=0.001, compression=compression)
    write_ids(place, range(4), shard_mb=0.001, compression=compression)
    write_ids(place, [4], "b", shard_mb=1)
    assert names(place) == [
        "a-00000-of-00002",
        "a-00001-of-00002",
        "b-00000-of-00001",
        "tf2torch.index",
    ]
    shutil.rmtree(cache)
    monkeypatch.delattr("tf2torch.formats.tfrecord.index.indexer.scan_file")
    assert read(place) == list(range(5))


@pytest.mark.parametrize("place", ["s3", "memory"], indirect=True)
@pytest.mark.parametrize(("method", "turn"), [("upload", 1), ("move", 0), ("move", 3)])
def test_a_failure_loses_no_older_data_and_leaves_nothing(place, monkeypatch, method, turn):
    write_ids(place, range(4), shard_mb=0.001)
    before, real, calls = names(place), getattr(Remote, method), iter(range(99))

    def failing(*arguments):
        if next(calls) == turn:
            raise OSError(errno.ENOSPC, "No space left")
        real(*arguments)

    monkeypatch.setattr(Remote, method, failing)
    with pytest.raises(OSError, match="No space left"):
        write_ids(place, range(100, 107), shard_mb=0.001)
    assert (names(place), read(place)) == (before, [0, 1, 2, 3])


def test_at_no_moment_does_part_of_a_set_read_as_a_whole_one(tmp_path, monkeypatch):
    place, found, move = (f"memory://{tmp_path.name}", None), [], Remote.move
    write_ids(place, range(4), shard_mb=0.001)

    def watched(*arguments):
        move(*arguments)
        with contextlib.suppress(FileNotFoundError, ValueError):
            found.append(read(place))

    monkeypatch.setattr(Remote, "move", watched)
    monkeypatch.setattr("tf2torch.writer.in_store._MOVES_AT_ONCE", 0)
    write_ids(place, range(10, 15), shard_mb=0.001)
    assert found == [[10, 11, 12, 13, 14]]


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_a_wrong_address_shows_at_once_and_another_writers_file_stays(place):
    with pytest.raises(OSError, match="Could not write s3://nowhere"):
        TFRecordWriter("s3://nowhere/a", storage_options=place[1])
    ours = TFRecordWriter(f"{place[0]}/a", storage_options=place[1])
    ours.write({"id": 1})
    write_ids(place, [2])
    with pytest.raises(FileExistsError) as caught:
        ours.close()
    assert read(place) == [2] and read((str(caught.value).split()[-1], place[1])) == [1]
    to_tfds([{"id": 5}], f"{place[0]}/data/1.0.0", "train", storage_options=place[1])
    assert ids_of(from_tfds(f"{place[0]}/data", "train", storage_options=place[1])) == [5]


JOB = """
import json, os, sys, torch, torch.distributed as dist, tf2torch
from tf2torch import TFRecordDataset, TFRecordWriter, from_tfds
from tf2torch.ranks import together

os.chdir(sys.argv[1])
together.PATIENCE = 1.0

def outcome(name, rows, then=lambda: None):
    try:
        with TFRecordWriter(name, distributed=True, shard_mb=0.0001) as writer:
            writer.write_batch({"id": rows})
            then()
        return len(writer.paths)
    except Exception as error:
        return str(error)

def rank_of(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=rank, world_size=3)
    found = [outcome("out/a", [list(range(7)), [], [7, 8]][rank])]
    found += [outcome("out/a", [100], lambda: 1 / (rank - 1))]
    found += [outcome("out/a", [100 if rank else 0.5])]
    found += [outcome("out/a", [100], lambda: list(TFRecordDataset("out").subset(range(8))))]
    longer = lambda record: {"t": torch.arange(1 + int(record["id"]) // 6)}
    derived = TFRecordDataset("out", batch_size=2, drop_last=True).derive(longer, keys="id")
    found += [len(tf2torch.to_tfds(derived, "tfds", "train"))]
    json.dump(found, open(f"found-{rank}", "w"))
    found += [outcome("out/a", [100], lambda: rank == 2 and os._exit(0))]
    json.dump(found, open(f"found-{rank}", "w"))
    os._exit(0)

torch.multiprocessing.start_processes(rank_of, nprocs=3, start_method="fork")
print(json.dumps([json.load(open(f"found-{rank}")) for rank in range(3)]))
"""


def test_ranks_write_one_set_in_their_order_or_none(tmp_path):
    ranks = run_script(tmp_path, JOB, tmp_path)
    assert ids_of(TFRecordDataset(tmp_path / "out")) == list(range(9))
    copied = [(int(r["id"]), r["t"].tolist()) for r in from_tfds(tmp_path / "tfds", "train")]
    assert copied == [(n, [0, 1] if n > 5 else [0]) for n in range(9)]
    for rank, (shards, raised, mixed, repeated, splits, *died) in enumerate(ranks):
        assert (shards, splits) == (4, 3)
        assert "division by zero" in raised and ("rank 1 failed" in raised) == (rank != 1)
        assert "float on rank 0, but int64 on rank 1" in mixed
        assert "would repeat a record" in repeated
        assert rank == 2 or "rank 2 has shown no sign of life" in died[0]


def test_ranks_that_cannot_reach_each_other_are_told_how_to(tmp_path, monkeypatch):
    assert len(write_ids((tmp_path, None), [1], distributed=True)) == 1
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="init_process_group"):
        TFRecordWriter(tmp_path / "b", distributed=True)


MISHAPS = """
import json, os, resource, signal, sys, tf2torch

def write_much(then):
    with tf2torch.TFRecordWriter(f"{sys.argv[1]}/a", shard_mb=8) as writer:
        for _ in range(12):
            writer.write_batch({"id": [9] * 10, "pad": [bytes(100_000)] * 10})
        then()

if not os.fork():
    write_much(lambda: os.kill(os.getpid(), signal.SIGKILL))
os.wait()
left = sorted(os.listdir(sys.argv[1]))
resource.setrlimit(resource.RLIMIT_FSIZE, (5 << 20, 5 << 20))
try:
    write_much(lambda: None)
except OSError as error:
    print(json.dumps([error.errno, sorted(os.listdir(sys.argv[1])) == left]))
"""


def test_a_kill_or_a_full_disk_leaves_the_older_set_alone(tmp_path):
    place = str(tmp_path / "out"), None
    write_ids(place, range(4), shard_mb=0.001)
    assert run_script(tmp_path, MISHAPS, place[0]) == [errno.EFBIG, True]
    assert read(place) == [0, 1, 2, 3]
