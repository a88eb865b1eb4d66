"""What `Loader` does for its workers, and for a wrapped DataLoader's."""

import os

import pytest
import torch
from torch.utils.data import DataLoader

from tests.support.helpers import numbered
from tf2torch import Loader, TFRecordDataset


def test_workers_start_afresh_and_are_seeded_by_torch_the_epoch_and_the_rank(tmp_path):
    def drawing(_):
        return os.getpid(), torch.rand(()).item()

    def loader(rank):
        dataset = TFRecordDataset(tmp_path, rank=rank, world_size=2, transform=drawing)
        return Loader(dataset, num_workers=1, multiprocessing_context="fork")

    def draw(loader, seed):
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            (found,) = loader
        return found

    numbered(tmp_path, [2])
    first = loader(0)
    runs = [(first, 0), (first, 0), (loader(1), 0), (loader(0), 1), (loader(0), 0)]
    pids, (*different, again) = zip(*(draw(*run) for run in runs), strict=True)
    assert (len(set(pids)), len(set(different)), again) == (5, 4, different[0])


@pytest.mark.parametrize(("checks", "visible"), [(True, ""), (False, "7")])
def test_a_wrapped_dataloaders_workers_see_no_gpu_unless_unchecked(monkeypatch, checks, visible):
    def devices(_):
        return os.environ["CUDA_VISIBLE_DEVICES"]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    stock = DataLoader([0], num_workers=1, collate_fn=devices, multiprocessing_context="fork")
    assert list(Loader(stock, device="cpu", check=checks)) == [visible]
