import copy
import io
import os
import pickle
import threading
import time

import pytest
import torch
from torch.utils.data import DataLoader, random_split

from tests.support.helpers import (
    at_epoch,
    flat,
    flip,
    ids_of,
    numbered,
    plain,
    run_script,
    steps_of,
    write,
)
from tf2torch import CorruptRecordError, Fixed, Loader, Ragged, TFRecordDataset, collate

COUNTS = [50, 0, 31, 20]
ALL = list(range(101))


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("shuffle", [False, True, "global", "block"])
@pytest.mark.parametrize("batch_size", [None, 8])
def test_ranks_yield_each_record_once_in_equal_steps_whatever_the_threads(
    tmp_path, compression, shuffle, batch_size
):
    numbered(tmp_path, COUNTS, compression, padding=100)
    options = {
        "batch_size": batch_size,
        "shuffle": shuffle,
        "shuffle_buffer_mb": 0.01,
        "world_size": 3,
    }
    ranks = [
        steps_of(TFRecordDataset(tmp_path, rank=rank, threads=1, **options)) for rank in range(3)
    ]
    ids = flat(flat(ranks))
    assert (sorted(set(ids)), len(ids)) == (ALL, 101 if batch_size else 102)
    assert (ids == sorted(ids)) == (not shuffle)
    last = TFRecordDataset(tmp_path, rank=2, threads=4, **options)
    assert ({len(steps) for steps in ranks}, steps_of(last)) == ({len(last)}, ranks[2])


@pytest.mark.parametrize(("counts", "workers"), [([0], 2), ([1], 3), ([2, 0], 3), ([700], 2)])
@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_change_nothing_even_with_too_few_records(tmp_path, counts, workers, batch_size):
    dataset = TFRecordDataset(numbered(tmp_path, counts), batch_size=batch_size, shuffle=True)
    assert steps_of(DataLoader(dataset, batch_size=None, num_workers=workers)) == steps_of(
        Loader(at_epoch(dataset))
    )
    assert sorted(ids_of(Loader(dataset, num_workers=workers))) == list(range(sum(counts)))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_set_epoch_and_lambdas_reach_persistent_workers(tmp_path, method):
    offset = 1000
    dataset = TFRecordDataset(
        numbered(tmp_path, COUNTS, "gzip"),
        batch_size=8,
        shuffle=True,
        transform=lambda b: {"id": b["id"] + offset},
    )
    loader = DataLoader(
        dataset,
        batch_size=None,
        num_workers=2,
        persistent_workers=True,
        multiprocessing_context=method,
    )
    epochs = []
    for epoch in (0, 1, 5):
        dataset.set_epoch(epoch)
        alone = copy.deepcopy(dataset)
        epochs += [steps_of(loader), steps_of(loader)]
        assert epochs[-2:] == [steps_of(alone), steps_of(alone)]
    assert sorted(flat(epochs[2])) == [i + offset for i in ALL]
    assert epochs[0] != epochs[1] == epochs[2] != epochs[4]


def test_a_dataloader_can_do_the_batching(tmp_path):
    path = write(
        tmp_path / "data",
        [{"id": i, "list": [i] * (i % 3), "big": [0.5] * 70_000} for i in range(20)],
    )
    batches = list(
        DataLoader(TFRecordDataset(path), batch_size=4, num_workers=2, collate_fn=collate)
    )
    assert sorted(ids_of(batches)) == list(range(20))
    for batch in batches:
        assert (type(batch), type(batch["list"]), batch["big"].mean()) == (dict, Ragged, 0.5)
        assert batch["list"].tolist() == [[i] * (i % 3) for i in batch["id"].tolist()]


def test_ranks_are_resolved_late_and_arguments_win(tmp_path, monkeypatch):
    dataset = TFRecordDataset(numbered(tmp_path, [10]))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="RANK"):
        len(dataset)
    monkeypatch.setenv("RANK", "1")
    assert (len(dataset), ids_of(dataset)) == (5, [5, 6, 7, 8, 9])
    assert (
        len(TFRecordDataset(tmp_path, rank=0, world_size=1))
        == len(TFRecordDataset(tmp_path, world_size=1))
        == 10
    )


def test_iterators_are_independent_and_the_dataset_pickles_at_any_time(tmp_path):
    dataset = TFRecordDataset(numbered(tmp_path, COUNTS), batch_size=3)
    one, two = iter(dataset), iter(dataset)
    first = next(one)
    assert (
        ids_of(pickle.loads(pickle.dumps(dataset))) == ids_of(two) == ids_of([first, *one]) == ALL
    )


@pytest.mark.parametrize(
    "wrap",
    [
        iter,
        lambda d: Loader(d, num_workers=1),
        lambda d: DataLoader(d, batch_size=None, num_workers=1),
    ],
)
def test_kept_batches_are_ordinary_tensors_and_are_never_overwritten(tmp_path, wrap):
    path = write(
        tmp_path / "data", [{"id": i, "a": float(i), "b": [float(i)] * 2} for i in range(3000)]
    )
    batches = list(wrap(TFRecordDataset(path, batch_size=300)))
    tensors = flat(batch.values() for batch in batches)
    assert ids_of(batches) == flat(batch["a"].tolist() for batch in batches) == list(range(3000))
    assert len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == len(tensors)
    assert all(tensor.untyped_storage().nbytes() == tensor.nbytes for tensor in tensors)
    weight = torch.ones(300, requires_grad=True)
    loss = (weight * batches[0]["a"]).sum()
    batches[0]["b"].zero_()
    loss.backward()
    torch.save(batches[1], saved := io.BytesIO())
    assert plain(torch.load(io.BytesIO(saved.getvalue()))) == plain(batches[1])


def test_an_error_keeps_its_type_and_place_through_a_dataloaders_worker(tmp_path):
    path = numbered(tmp_path, [10], start=1) / "part-00000"
    size = path.stat().st_size // 10
    flip(path, 7 * size + 20)
    with pytest.raises(CorruptRecordError) as caught:
        list(DataLoader(TFRecordDataset(path), num_workers=2))
    assert (caught.value.path, caught.value.record, caught.value.offset) == (str(path), 7, 7 * size)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_records_is_a_map_style_view(tmp_path, compression):
    records = TFRecordDataset(
        numbered(tmp_path, COUNTS, compression), shuffle=True, rank=1, world_size=2
    ).records
    assert (len(records), records[60]["id"], records[-1]["id"]) == (101, 60, 100)
    train, test = random_split(records, [80, 21])
    assert ids_of(DataLoader(train, batch_size=16, num_workers=2)) == train.indices
    assert ids_of(DataLoader(test, batch_size=16)) == test.indices
    with pytest.raises(IndexError):
        records[101]
    batched = TFRecordDataset(
        tmp_path, batch_size=4, transform=lambda batch: batch["id"][:, None] * 2
    )
    assert batched.records[3].tolist() == [6]


def test_records_of_a_compressed_file_too_large_to_hold_are_right_but_warn(tmp_path):
    records = TFRecordDataset(numbered(tmp_path, COUNTS, "gzip"), shuffle_buffer_mb=0.001).records
    with pytest.warns(UserWarning, match="inflates"):
        assert ids_of(records.__getitems__([90, 3, 3, 49])) == [90, 3, 3, 49]


def test_block_shuffling_mixes_compressed_files_within_a_batch(tmp_path):
    dataset = TFRecordDataset(
        numbered(tmp_path, [500] * 8, "gzip"), batch_size=64, shuffle=True, shuffle_buffer_mb=0.1
    )
    assert min(len({i // 500 for i in step}) for step in steps_of(dataset)[:-1]) >= 6


@pytest.mark.parametrize("shuffle", [False, True])
def test_index_false_shards_by_file_and_says_what_it_gives_up(tmp_path, cache, shuffle):
    numbered(tmp_path, [*COUNTS, 9], "gzip")
    ranks = [
        TFRecordDataset(
            tmp_path, batch_size=8, shuffle=shuffle, index=False, even=False, rank=r, world_size=2
        )
        for r in range(2)
    ]
    ids = ids_of(DataLoader(ranks[0], batch_size=None, num_workers=2)) + ids_of(
        Loader(ranks[1], num_workers=2)
    )
    assert (sorted(ids), list(cache.iterdir())) == (list(range(110)), [])
    with pytest.raises(TypeError, match="index=False"):
        len(ranks[0])
    with pytest.warns(UserWarning, match="sit idle"), pytest.warns(UserWarning, match="hangs DDP"):
        list(TFRecordDataset(tmp_path, index=False, rank=0, world_size=6))
    assert {
        len(step)
        for step in steps_of(TFRecordDataset(tmp_path, batch_size=8, index=False, drop_last=True))
    } == {8}


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.0},
        {"shuffle": "yes"},
        {"on_error": "ignore"},
        {"rank": 2, "world_size": 2},
        {"threads": 0},
        {"transform": 3},
        {"features": "id"},
        {"features": {"id": 3}},
        {"shuffle_buffer_mb": -1},
        {"seed": None},
        {"index": False, "shuffle": "global"},
    ],
    ids=repr,
)
def test_a_bad_argument_is_named(tmp_path, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        TFRecordDataset(numbered(tmp_path, [1]), **options)


def test_importing_and_creating_a_dataset_start_and_hold_nothing(tmp_path):
    code = """
        import json, multiprocessing, os, sys, time, psutil

        environment = dict(os.environ)
        import tf2torch

        light = not {"torch", "tensorflow"} & set(sys.modules) and environment == dict(os.environ)
        import torch

        for name in tf2torch.__all__:
            getattr(tf2torch, name)
        me = psutil.Process()
        before = me.num_fds(), me.num_threads()
        dataset = tf2torch.TFRecordDataset(sys.argv[1])
        len(dataset)
        time.sleep(0.2)  # a joined thread takes a moment to vanish
        held = (me.num_fds(), me.num_threads()) != before
        if __name__ == "__main__":
            list(tf2torch.Loader(dataset, num_workers=1, multiprocessing_context="spawn"))
        method = multiprocessing.get_start_method(allow_none=True)
        print(json.dumps([light, held, "tensorflow" in sys.modules, method]))
    """
    assert run_script(tmp_path, code, numbered(tmp_path / "data", COUNTS)) == [
        True,
        False,
        False,
        None,
    ]


@pytest.mark.parametrize("wrap", [iter, Loader])
def test_a_transform_is_called_once_at_a_time_whatever_the_threads(tmp_path, wrap):
    busy = threading.Lock()

    def alone(batch):
        assert busy.acquire(blocking=False)
        time.sleep(0.001)  # lets another thread in, if there is one
        busy.release()
        return batch

    numbered(tmp_path, [60], padding=100_000)  # several tasks
    dataset = TFRecordDataset(tmp_path, batch_size=2, threads=4, transform=alone)
    assert ids_of(wrap(dataset)) == list(range(60))


def test_a_dead_worker_gives_the_words_that_troubleshooting_has(tmp_path):
    path = write(tmp_path / "a", [{"id": 0}])
    dataset = TFRecordDataset(path, {"id": Fixed(torch.int64)}, transform=lambda _: os._exit(1))
    with pytest.raises(RuntimeError, match=r"DataLoader worker \(pid.*\) exited unexpectedly"):
        list(DataLoader(dataset, num_workers=1, multiprocessing_context="fork"))
