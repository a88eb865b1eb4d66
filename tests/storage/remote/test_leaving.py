"""Leaving while a store stalls. It stalls for good, so whatever waited for it would never end."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
from torch.utils.data import ChainDataset, DataLoader

from tests.support.helpers import numbered, script
from tests.support.stores import Store, only, records
from tf2torch import Loader
from tf2torch.discovery.find import find_files
from tf2torch.loader import overlap
from tf2torch.storage.access import Storage
from tf2torch.storage.cache import BLOCKS, cache_path, making

FORKED = {"num_workers": 1, "multiprocessing_context": "fork"}


def fill(store):
    """The first file is longer than a pass decodes ahead, so a batch comes without the second."""
    store.put("a-00000-of-00002", large_records(10))
    store.put("a-00001-of-00002", large_records(1))


@functools.cache
def large_records(count):
    return records(range(count), 1_100_000)


def fail_second_file(store, fault):
    failing = threading.Event()

    def answer(request):
        if "a-00001" in request.path and request.headers["Range"] != "bytes=0-0":
            failing.set()
            return fault(request)
        return None

    store.fault = answer
    return failing


def leave(batches, failing):
    """Takes a batch, and drops the iterator as `break` does."""
    next(batches)
    assert failing.wait(60)
    getattr(batches, "close", lambda: batches._shutdown_workers())()  # noqa: SLF001


def our_threads():
    names = ("tf2torch-read", "tf2torch-prefetch")
    return {thread for thread in threading.enumerate() if thread.name.startswith(names)}


@pytest.mark.filterwarnings("ignore:Reading")
def test_break_does_not_wait_for_a_stalled_or_resting_store(store):
    fill(store)
    dataset, before = store.dataset("a@2", batch_size=1, threads=1), our_threads()
    len(dataset)
    for fault in store.stall, lambda request: (503, b"", [("Retry-After", 290)]):
        leave(iter(dataset), fail_second_file(store, fault))
        assert our_threads() <= before


@only("http")
@pytest.mark.parametrize("workers", [{}, FORKED], ids=["thread", "workers"])
def test_break_ends_a_loader_that_waits_for_a_store(store, workers, monkeypatch):
    monkeypatch.setattr(overlap, "_PATIENCE", None)
    fill(store)
    dataset, before = store.dataset("a@2", batch_size=1, threads=1, transform=dict), our_threads()
    len(dataset)
    leave(iter(Loader(dataset, prefetch=16, **workers)), fail_second_file(store, store.stall))
    assert our_threads() <= before


@only("http")
@pytest.mark.parametrize("wrap", [lambda stock: stock, Loader], ids=["alone", "in a Loader"])
def test_break_ends_a_stock_dataloader_that_waits_for_a_store(store, wrap, monkeypatch):
    monkeypatch.setattr(overlap, "_PATIENCE", None)
    monkeypatch.setattr("torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL", 1000)
    for name in ("a-00000", "a-00001"):
        store.put(name, records([0]))
    chained, before = ChainDataset([store.dataset(name) for name in store.objects]), our_threads()
    len(chained)
    children = set(psutil.Process().children())
    leave(iter(wrap(DataLoader(chained, None, **FORKED))), fail_second_file(store, store.stall))
    assert our_threads() <= before and set(psutil.Process().children()) <= children


@only("http")
def test_break_does_not_wait_for_another_process_to_fill_the_cache(store):
    fill(store)
    len(store.dataset("a@2"))
    (second,) = find_files(f"{store.root}/a-00001-of-00002", Storage())
    with making(cache_path(BLOCKS, *second.version, 0)):
        batches = iter(store.dataset("a@2", batch_size=1, threads=1, cache_mb=100))
        assert next(batches)["id"].tolist() == [0]
        batches.close()


# One Python forks a trainer for each case, which spares importing torch for each.
TRAINERS = """
    import aiohttp, ctypes, gc, os, signal, sys
    import fsspec.implementations.http, tf2torch.storage.remote
    from torch.utils.data import DataLoader
    from tf2torch import Loader, TFRecordDataset

    def hold_the_gil(batch):
        print(os.getpid(), flush=True)
        ctypes.PyDLL(None).sleep(1000)

    def train(case):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        forked = {"num_workers": 1, "multiprocessing_context": "fork"}
        remote = TFRecordDataset(sys.argv[1], bytes, batch_size=1, threads=1)
        local = TFRecordDataset(sys.argv[2], bytes, batch_size=1)
        if case == "gil":
            list(Loader(TFRecordDataset(sys.argv[2], transform=hold_the_gil), **forked))
        batches = iter({
            "dataset": remote,
            "loader": Loader(remote, transform=len, **forked),
            "stock": DataLoader(remote, None, prefetch_factor=16, **forked),
            "full pipe": DataLoader(local, None, prefetch_factor=8, **forked),
        }[case.removesuffix(" waiting")])
        next(batches)
        print(os.getpid(), flush=True)
        if case.endswith("waiting"):
            list(batches)
        sys.stdin.readline()
        return batches

    gc.freeze()
    while case := sys.stdin.readline().strip():
        if not (trainer := os.fork()):
            kept = train(case)
            sys.exit()
        print(os.waitstatus_to_exitcode(os.waitpid(trainer, 0)[1]), flush=True)
"""


@pytest.fixture(scope="module")
def trainers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaving")
    local = numbered(folder, [10], padding=100_000) / "part-00000"
    with Store("http") as store:
        fill(store)
        command = [sys.executable, script(folder, TRAINERS), f"{store.root}/a@2", local]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TF2TORCH_CACHE", str(folder / "cache"))
            len(store.dataset("a@2"))
            process = subprocess.Popen(command, start_new_session=True, **pipes)
        with process:
            try:
                yield process, store
            finally:
                os.killpg(process.pid, signal.SIGKILL)


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("case", "ending"),
    [
        *((case, "exit") for case in ["dataset", "loader", "stock"]),
        *(
            (case, "SIGINT")
            for case in ["dataset", "dataset waiting", "loader waiting", "stock waiting"]
        ),
        *((case, "SIGKILL") for case in ["loader", "stock", "full pipe", "gil"]),
    ],
)
def test_a_trainer_and_its_workers_end_while_a_store_stalls(trainers, case, ending):
    process, store = trainers
    failing = fail_second_file(store, store.stall)
    process.stdin.write(f"{case}\n".encode())
    process.stdout.readline()
    assert case in ("full pipe", "gil") or failing.wait()
    (trainer,) = psutil.Process(process.pid).children()
    workers = trainer.children()
    if ending == "exit":
        process.stdin.write(b"\n")
    else:
        trainer.send_signal(getattr(signal, ending))
    code = {"exit": 0, "SIGINT": -signal.SIGINT, "SIGKILL": -signal.SIGKILL}[ending]
    assert (int(process.stdout.readline()), len(workers)) == (code, "dataset" not in case)
    while not all(map(is_gone, workers)):
        time.sleep(0.01)
