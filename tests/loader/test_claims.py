"""What docs/gpus.md states without exception, and no test of a feature already holds."""

import os
import threading

import pytest
import torch
from torch.utils.data import DataLoader

from tests.helpers import numbered
from tests.loader.test_check import OnGpu, holding
from tf2torch import Loader, ResidentLoader, TFRecordDataset, WorkerSafetyError, check
from tf2torch.schema.nest import is_plain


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


@pytest.mark.filterwarnings("ignore")  # torch's own, about these kinds
def test_quantized_and_nested_tensors_are_left_for_the_hand_over():
    quantized = torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.quint8)
    nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    assert [is_plain(x) for x in (quantized, nested, torch.ones(2))] == [False, False, True]


def test_a_map_style_dataset_is_indexed_once_a_batch_after_single_items_of_the_first():
    class Noting:
        def __len__(self):
            return 30

        def __getitem__(self, index):
            asked.append(index.tolist() if torch.is_tensor(index) else index)
            return index

    asked = []
    batches = [batch.tolist() for batch in ResidentLoader(Noting(), 10, device="cpu")]
    assert asked == [batches[0], *[0, 3, 6, 9] * 2, *batches[1:]]


@pytest.mark.parametrize(("length", "seen"), [(11, 11), (1999, 1999), (2000, 1000), (5000, 1000)])
def test_check_names_ten_problems_and_samples_a_long_container(length, seen):
    tensors = [torch.empty(0).as_subclass(OnGpu) for _ in range(length)]
    with pytest.raises(WorkerSafetyError, match=f"and {seen - 10} more$") as caught:
        check(holding(tensors=tensors))
    assert str(caught.value).count("is a tensor on cuda:0") == 10


def test_check_tries_pickling_only_once_nothing_else_is_wrong():
    dataset = holding(lock=threading.Lock(), mean=torch.ones(1).as_subclass(OnGpu))
    with pytest.raises(WorkerSafetyError, match=r"dataset\.mean") as caught:
        check(dataset, multiprocessing_context="spawn")
    assert "dataset.lock" not in str(caught.value)
