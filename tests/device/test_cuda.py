"""Runs only on a real GPU, and needs no TensorFlow: pytest -m cuda -s"""

import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

from tests.helpers import ids_of, numbered, plain, write
from tf2torch import Loader, ResidentLoader, TFRecordDataset, WorkerSafetyError

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]


def sums(busy_cycles):
    """Idle compute outruns the copies; busy compute is outrun by the reuse of their memory."""
    source = (
        {"large": torch.full((1 << 23,), i), "a": torch.tensor(i), "b": torch.tensor([i])}
        for i in range(40)
    )
    results = []
    for batch in Loader(source):
        torch.cuda._sleep(busy_cycles)  # noqa: SLF001
        results.append(batch["large"].sum() + batch["a"] + batch["b"][0])
    return [result.item() for result in results]


@pytest.mark.parametrize("busy_cycles", [1, 200_000_000])
def test_batches_are_whole_whether_compute_or_the_copy_is_ahead(busy_cycles):
    assert sums(busy_cycles) == [i * (2**23 + 2) for i in range(40)]


@pytest.mark.parametrize("workers", [0, 2])
def test_records_arrive_on_the_gpu_as_ordinary_tensors(tmp_path, workers):
    path = write(
        tmp_path / "data",
        [{"id": i, "n": -i, "large": [float(i)] * 5000, "some": [i] * (i % 4)} for i in range(200)],
    )
    dataset = TFRecordDataset(path, batch_size=32)
    batches = list(Loader(dataset, num_workers=workers))
    assert plain(batches) == plain(list(dataset))
    assert {value.device.type for batch in batches for value in batch.values()} == {"cuda"}
    assert (
        batches[0]["id"].untyped_storage().data_ptr()
        != batches[0]["n"].untyped_storage().data_ptr()
    )


def test_resident_data_is_served_from_the_gpu(tmp_path):
    batches = list(ResidentLoader(TFRecordDataset(numbered(tmp_path, [99])), 10, shuffle=True))
    assert (sorted(ids_of(batches)), batches[0]["id"].is_cuda) == (list(range(99)), True)


def test_a_cuda_tensor_in_a_dataset_is_named_before_a_worker_starts():
    dataset = Subset(TensorDataset(torch.ones(4, device="cuda")), [0])
    with pytest.raises(WorkerSafetyError, match=r"dataset.dataset.tensors\[0\]"):
        list(Loader(DataLoader(dataset, num_workers=1)))


def test_a_transform_that_uses_the_gpu_in_a_worker_is_explained(tmp_path):
    torch.ones(1, device="cuda")
    dataset = TFRecordDataset(numbered(tmp_path, [4]), transform=lambda record: record["id"].cuda())
    with pytest.raises(WorkerSafetyError, match="transform="):
        list(Loader(dataset, num_workers=1))


def test_the_gpu_benchmark_runs():
    from benchmarks.gpu import measure

    figures = measure()
    print(figures)
    assert all(figure > 0 for figure in figures.values())
