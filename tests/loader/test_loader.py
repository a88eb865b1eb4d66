import collections
import contextlib
import dataclasses
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, get_worker_info

from tests.support.helpers import flip, ids_of, numbered, script, steps_of
from tf2torch import (
    CorruptRecordError,
    Loader,
    Ragged,
    ResidentLoader,
    TFRecordDataset,
    WorkerSafetyError,
    mix,
)

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Box:
    value: torch.Tensor
    label: str


def our_threads():
    names = [thread.name for thread in threading.enumerate()]
    for comm in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            names.append(comm.read_text())
    return [name for name in names if name.startswith("tf2torch")]


def nothing_is_left():
    for _ in range(100):  # a joined thread takes a moment to vanish
        if not our_threads():
            break
        time.sleep(0.02)
    return not our_threads() and not multiprocessing.active_children()


@pytest.fixture
def data(tmp_path):
    return numbered(tmp_path / "data", [50, 31, 20], "gzip")


def test_any_nest_reaches_the_device_and_the_source_keeps_its_own():
    from torch_geometric.data import Batch, Data

    x = torch.ones(2)
    graphs = Batch.from_data_list([Data(x=x[:, None])])
    nest = {
        "pair": Pair(x, [x, ("s", x)]),
        "box": Box(x, "b"),
        "ragged": Ragged(x, torch.tensor([0, 2])),
        "graphs": graphs,
        "names": [b"n"],
        "ordered": collections.OrderedDict(x=x),
    }
    (moved,) = Loader(
        [nest], device="meta", transform=lambda batch: {**batch, "seen": batch["box"].value.device}
    )
    assert {key: type(value) for key, value in moved.items() if key != "seen"} == {
        key: type(value) for key, value in nest.items()
    }
    tensors = [
        moved["pair"].left,
        moved["pair"].right[1][1],
        moved["box"].value,
        moved["ragged"].offsets,
        moved["graphs"].x,
        moved["ordered"]["x"],
    ]
    assert {tensor.device for tensor in tensors} == {moved["seen"]} == {torch.device("meta")}
    assert (moved["names"], moved["box"].label, graphs.x.is_cpu) == ([b"n"], "b", True)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_run_the_transform_and_keep_the_order(data, method):
    def transform(batch):
        return {
            **batch,
            "worker": get_worker_info().id,
            "noise": torch.rand(()).item(),
            "half": batch["id"].bfloat16(),
        }

    batches = list(
        Loader(
            TFRecordDataset(data, batch_size=8, shuffle=True, transform=transform),
            num_workers=2,
            multiprocessing_context=method,
        )
    )
    assert steps_of(batches) == steps_of(TFRecordDataset(data, batch_size=8, shuffle=True))
    assert ({batch["worker"] for batch in batches}, len({batch["noise"] for batch in batches})) == (
        {0, 1},
        13,
    )
    assert all(torch.equal(batch["half"], batch["id"].bfloat16()) for batch in batches)


def failing(batch):
    if batch["id"][0] == 16:
        raise KeyError("from the transform")
    return batch


@pytest.mark.parametrize("kind", ["inline", "thread", "workers", "dataloader"])
def test_errors_arrive_in_their_turn_and_no_exit_leaves_anything_behind(data, kind):
    def make(transform):
        dataset = TFRecordDataset(
            data, batch_size=8, transform=None if kind == "inline" else transform
        )
        if kind == "dataloader":
            return Loader(
                DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="fork")
            )
        return Loader(
            dataset,
            num_workers=2 * (kind == "workers"),
            multiprocessing_context="fork",
            transform=transform if kind == "inline" else None,
        )

    for _ in make(dict):
        break
    assert nothing_is_left()
    ids = []
    with pytest.raises(KeyError, match="from the transform") as caught:
        for batch in make(failing):
            ids += batch["id"].tolist()
    assert (ids, nothing_is_left(), caught.type) == (list(range(16)), True, KeyError)


def test_a_workers_errors_and_warnings_reach_the_caller_whole(tmp_path):
    path = numbered(tmp_path, [10], start=1) / "part-00000"
    flip(path, path.stat().st_size // 10 * 7 + 20)
    with pytest.raises(CorruptRecordError) as caught:
        list(Loader(TFRecordDataset(path), num_workers=2))
    assert (caught.value.record, "in worker" in str(caught.value.__cause__)) == (7, True)
    with pytest.warns(UserWarning, match="Skipped 1"):
        assert len(list(Loader(TFRecordDataset(path, on_error="skip"), num_workers=2))) == 9


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_or_the_parents_death_ends_even_stuck_workers(tmp_path, data, how):
    code = """
        import os, signal, sys, time, tf2torch

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

        def stuck(batch):
            os.write(1, b"%d\\n" % os.getpid())
            time.sleep(1000)

        list(
            tf2torch.Loader(
                tf2torch.TFRecordDataset(sys.argv[1], batch_size=2, transform=stuck),
                num_workers=2,
                multiprocessing_context="fork",
            )
        )
    """
    command = [sys.executable, script(tmp_path, code), data]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        workers = [psutil.Process(int(process.stdout.readline())) for _ in range(2)]
        (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
        errors = process.communicate(timeout=60)[1]  # the pipes close when the workers are gone
    assert (process.returncode, errors.count(b"KeyboardInterrupt")) == (-how, how == signal.SIGINT)
    assert len(workers) == 2


def test_a_source_of_the_users_is_drawn_in_the_loops_thread_and_waiting_is_counted():
    threads = []

    def source():
        for i in range(10):
            time.sleep(0.05 * (i == 0))
            threads.append(threading.get_ident())
            yield i

    loader = Loader(source(), device="cpu")
    assert [(i, len(threads)) for i in loader] == [(i, i + 1) for i in range(10)]
    assert (set(threads), loader.stats.batches) == ({threading.get_ident()}, 10)
    assert 0.05 <= loader.stats.first_batch <= loader.stats.waited < loader.stats.elapsed
    with pytest.raises(ValueError, match="only once"):
        list(loader)


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, lambda d: DataLoader(d, None)])
def test_a_seeded_run_repeats_whatever_the_speed_of_its_steps(data, wrap):
    def run(pause):
        torch.manual_seed(0)
        dataset = TFRecordDataset(data, batch_size=16, transform=lambda _: torch.rand(1))
        drawn = []
        for batch in Loader(wrap(dataset), device="cpu"):
            time.sleep(pause)
            drawn += [batch.item(), torch.rand(1).item()]
        return drawn

    assert run(0) == run(0.02)


def test_epochs_reach_a_wrapped_sampler_or_dataset(data):
    numbers = TensorDataset(torch.arange(20))
    loader = Loader(DataLoader(numbers, 20, sampler=DistributedSampler(numbers, 1, 0)))
    first, second = (next(iter(loader))[0].tolist() for _ in range(2))
    loader.set_epoch(0)
    assert (first != second, next(iter(loader))[0].tolist(), len(loader)) == (True, first, 1)
    wrapped, own = (
        Loader(wrap(TFRecordDataset(data, shuffle=True))) for wrap in (DataLoader, lambda d: d)
    )
    assert [ids_of(wrapped), ids_of(wrapped)] == [ids_of(own), ids_of(own)]


def test_what_loader_cannot_use_is_refused_with_the_fix():
    for source, options, message in [
        (TensorDataset(torch.ones(3)), {}, r"Loader\(DataLoader\(dataset"),
        ("data/train-*", {}, "iterable of batches"),
        ([1], {"num_workers": 2}, "DataLoader"),
        ([1], {"device": "gpu"}, "names no device"),
        ([1], {"multiprocessing_context": "thread"}, "must be one of"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            Loader(source, **options)


class UsesCuda(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, ..."
        )


def test_a_workers_cuda_failure_is_explained():
    with pytest.raises(WorkerSafetyError, match=r"Cannot re-initialize CUDA.*transform="):
        list(Loader(DataLoader(UsesCuda(), num_workers=1, multiprocessing_context="fork")))


@pytest.mark.parametrize(
    ("current", "local_rank", "expected"), [(2, "1", 2), (0, "1", 1), (0, "7", 0), (0, "", 0)]
)
def test_the_default_device_is_the_users_then_the_local_ranks(
    monkeypatch, current, local_rank, expected
):
    from tf2torch.device.default import choose_device

    monkeypatch.setenv("LOCAL_RANK", local_rank)
    for name, value in [("is_available", True), ("current_device", current), ("device_count", 4)]:
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    assert choose_device(None) == torch.device("cuda", expected)


def test_a_counter_in_a_batch_keeps_its_counts():
    (batch,) = Loader([(torch.ones(1), collections.Counter("aab"))], device="cpu")
    assert batch[1] == {"a": 2, "b": 1}


def test_a_subclass_s_own_iter_is_never_passed_over(tmp_path):
    class Doubled(TFRecordDataset):
        def __iter__(self):
            return ({"id": 2 * batch["id"]} for batch in super().__iter__())

    dataset = Doubled(numbered(tmp_path, [4]), batch_size=2)
    for reader in (
        Loader,
        lambda d: ResidentLoader(d, batch_size=2),
        lambda d: mix([d], [1], steps=1),
    ):
        with pytest.raises(TypeError, match="Doubled has its own __iter__"):
            reader(dataset)
    assert ids_of(Loader(DataLoader(dataset, batch_size=None))) == [0, 2, 4, 6]
