"""The five usual failures: each as it happens without us, and then our answer."""

import importlib.util
import re
import sys

import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

from tests.cuda.support import device_calls, needs_cuda, needs_kernels, needs_stand_in
from tests.support.helpers import ROOT, numbered, run, script
from tf2torch import Loader, TFRecordDataset, WorkerSafetyError

pytestmark = needs_cuda


def example(number):
    (path,) = ROOT.glob(f"examples/failures/{number}_*.py")
    return run(sys.executable, path).stdout


def forking(dataset):
    torch.ones(1).cuda()
    return DataLoader(dataset, num_workers=1, multiprocessing_context="fork")


class MovesItsItems(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return torch.ones(1).to("cuda")


# The first failure's control needs TensorFlow, and is in test_tensorflow.py.
@pytest.mark.skipif(not importlib.util.find_spec("torch_geometric"), reason="it needs PyG")
def test_1_records_reach_the_gpu_through_a_pyg_loaders_workers():
    assert "40 graphs, 40 different" in example(1)


def test_2_control_a_cuda_tensor_fails_in_a_worker():
    with pytest.raises(RuntimeError, match="CUDA error: initialization error"):
        list(forking(TensorDataset(torch.ones(4).cuda())))


def test_2_a_cuda_tensor_in_a_dataset_is_named_before_a_worker_starts():
    dataset = Subset(TensorDataset(torch.ones(4).cuda()), [0])
    with pytest.raises(WorkerSafetyError, match=r"dataset.dataset.tensors\[0\]"):
        list(Loader(forking(dataset)))


def test_2_resident_data_needs_no_worker():
    output = example(2)
    assert "dataset.xy is a tensor on cuda:0" in output
    assert "28,000 batches of shape (50000, 3)" in output


def test_3_control_a_worker_cannot_move_its_items():
    with pytest.raises(RuntimeError, match="Cannot re-initialize CUDA in forked subprocess"):
        list(forking(MovesItsItems()))


def test_3_a_transform_that_uses_the_gpu_in_a_worker_is_explained(tmp_path):
    torch.ones(1).cuda()
    dataset = TFRecordDataset(numbered(tmp_path, [4]), transform=lambda record: record["id"].cuda())
    with pytest.raises(WorkerSafetyError, match="transform="):
        list(Loader(dataset, num_workers=1))


def test_3_the_loaders_transform_runs_on_the_gpu_in_every_epoch():
    loader = Loader(forking(torch.arange(3)), transform=torch.clone)
    assert [(b.is_cuda, b.item()) for _ in range(2) for b in loader] == [
        (True, i) for i in [0, 1, 2] * 2
    ]


@needs_kernels
def test_3_the_example_computes_its_spectra_on_the_gpu():
    assert "Epoch 1: spectra of shape (64, 129) on cuda:0" in example(3)


@pytest.mark.parametrize("loader", ["Loader(batches)", "batches"], ids=["ours", "control"])
def test_4_the_start_method_can_still_be_set_after_an_epoch(tmp_path, loader):
    code = f"""
        import multiprocessing, torch
        from tf2torch import Loader

        if __name__ == "__main__":
            batches = torch.utils.data.DataLoader(range(2), num_workers=1)
            list({loader})
            multiprocessing.set_start_method("spawn")
    """
    done = run(sys.executable, script(tmp_path, code), check=False)
    fails = loader == "batches"
    assert (bool(done.returncode), "context has already been set" in done.stderr) == (fails, fails)


@needs_kernels
def test_4_every_start_method_feeds_the_gpu():
    assert re.fullmatch(r"(\w+: the sum is 9900\n){3}", example(4))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_4_workers_of_any_start_method_follow_cuda(tmp_path, method):
    torch.ones(1).cuda()
    dataset = TFRecordDataset(numbered(tmp_path, [4]), batch_size=2, transform=lambda b: -b["id"])
    batches = list(Loader(dataset, num_workers=1, multiprocessing_context=method))
    assert [(b.is_cuda, b.tolist()) for b in batches] == [(True, [0, -1]), (True, [-2, -3])]


@needs_stand_in
@pytest.mark.parametrize(
    ("move", "copy", "compute_is_left_queued"),
    [
        (Loader, "copy_pinned", True),
        (lambda batches: (batch.cuda() for batch in batches), "copy_pageable", False),
    ],
    ids=["ours", "control"],
)
def test_5_a_copy_does_not_wait_for_the_step_before_it(move, copy, compute_is_left_queued):
    torch.ones(1).cuda()
    step_done, overlapped = None, []
    with device_calls() as calls:
        for batch in move([torch.zeros(100_000)] * 2):
            if step_done:
                overlapped.append(not step_done.query())
            batch.clone()
            step_done = torch.cuda.current_stream().record_event()
    assert (calls[copy], overlapped) == (2, [compute_is_left_queued])
