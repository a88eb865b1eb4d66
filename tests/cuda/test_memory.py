import sys

import numpy as np
import pytest
import torch

from tests.cuda.support import keep_busy, needs_cuda
from tests.support.helpers import run, run_script, script, write
from tf2torch import Loader, TFRecordDataset
from tf2torch.device.pinned import PINNED_BUDGET, PinnedBudget

pytestmark = needs_cuda
MIB = 1 << 20


def reserved_by(work):
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    work()
    return torch.cuda.memory_reserved() - before


def reserved_by_32_epochs(folder):
    """In batches: each is 16 MiB, a size that the allocator does not round."""
    path = write(folder / "data", [{"x": np.zeros(MIB, np.float32)}] * 4)
    loader = Loader(TFRecordDataset(path, batch_size=4))
    return reserved_by(lambda: [b["x"][0, 0].item() for _ in range(32) for b in loader]) / 16 / MIB


def test_gpu_memory_does_not_grow_with_the_epochs(tmp_path):
    assert 1 <= reserved_by_32_epochs(tmp_path) <= 3


def test_control_a_new_stream_for_each_epoch_strands_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("tf2torch.device.transfer.side_stream", torch.cuda.Stream)
    assert reserved_by_32_epochs(tmp_path) >= 30


def reserved_by_a_loop_that_reads_no_result():
    def loop():
        for _ in Loader([torch.zeros(16 * MIB, dtype=torch.uint8)] * 40, prefetch=2):
            keep_busy()

    return reserved_by(loop) / 16 / MIB


def test_gpu_memory_is_bounded_though_the_loop_runs_ahead_of_the_gpu():
    assert reserved_by_a_loop_that_reads_no_result() <= 2 + 4


def test_control_without_waiting_for_the_gpu_batches_pile_up(monkeypatch):
    monkeypatch.setattr(torch.cuda.Event, "synchronize", lambda _: None)
    assert reserved_by_a_loop_that_reads_no_result() > 12


@pytest.mark.parametrize("limited", [True, False], ids=["limited", "control"])
def test_pinned_memory_follows_the_budget_and_not_the_threads(tmp_path, limited):
    code = """
        import json, sys, torch, tf2torch
        from tf2torch.device import pinned

        pinned.PINNED_BUDGET = int(sys.argv[2])
        dataset = tf2torch.TFRecordDataset(sys.argv[1], batch_size=8, threads=16)
        ids = [row[-1].item() for batch in tf2torch.Loader(dataset) for row in batch["x"]]
        print(json.dumps([ids, torch.cuda.host_memory_stats()["allocated_bytes.peak"]]))
    """
    path = write(tmp_path / "data", ({"x": np.full(MIB // 8, i % 100)} for i in range(400)))
    ids, peak = run_script(tmp_path, code, path, PINNED_BUDGET if limited else 1 << 40)
    assert ids == [i % 100 for i in range(400)]
    assert (PINNED_BUDGET // 2 <= peak <= 64 * MIB + (2 + 4) * 8 * MIB) == limited, peak / MIB


def test_past_eight_batches_a_decoding_thread_gets_pageable_memory_without_waiting():
    budget = PinnedBudget()
    held = [budget.allocate((3, MIB), torch.float32)[1:] for _ in range(10)]  # blocks of 16 MiB
    assert [tensor.is_pinned() for tensor in held] == [True] * 8 + [False] * 2
    assert {(tensor.shape, tensor.dtype) for tensor in held} == {((2, MIB), torch.float32)}
    del held[0]
    assert budget.allocate((3, MIB), torch.float32).is_pinned()


@pytest.mark.parametrize("guarded", [True, False], ids=["ours", "control"])
def test_a_forked_worker_survives_batches_that_its_parent_had_yet_to_collect(tmp_path, guarded):
    code = f"""
        import gc, torch, tf2torch

        def collecting(items):
            gc.collect()
            return items

        gc.disable()
        {"" if guarded else "gc.freeze = lambda: None"}
        cycle = list(tf2torch.Loader([torch.ones(3)]))
        cycle.append(cycle)
        del cycle
        options = dict(num_workers=1, multiprocessing_context="fork", collate_fn=collecting)
        for _ in tf2torch.Loader([torch.ones(3)] * 9):  # with more batches in flight
            print(list(torch.utils.data.DataLoader([7], **options)))
            break
    """
    done = run(sys.executable, script(tmp_path, code), check=guarded)
    assert (done.stdout == "[[7]]\n", "initialization error" in done.stderr) == (
        guarded,
        not guarded,
    )
