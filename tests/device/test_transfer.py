import pytest
import torch

from tests.device import simulated
from tests.helpers import write
from tf2torch import Loader, Ragged, TFRecordDataset


def batches():
    for i in range(6):
        ragged = Ragged(torch.full((3,), i + 0.5), torch.tensor([0, 3]))
        yield {
            "large": torch.full((20_000,), i),
            "small": torch.full((2, 2), i),
            "ragged": ragged,
            "name": "kept",
        }


def computed(gpu, source):
    results = []
    for batch in Loader(source, device="cuda:0"):
        for value in batch.values():
            for tensor in [value.values, value.offsets] if isinstance(value, Ragged) else [value]:
                if isinstance(tensor, torch.Tensor):
                    gpu.launch(tensor, results)
    del batch, value, tensor
    gpu.synchronize()
    return results


EXPECTED = [
    value for i in range(6) for value in ([i] * 20_000, [[i] * 2] * 2, [i + 0.5] * 3, [0, 3])
]


def test_compute_sees_whole_batches_though_copies_complete_late(monkeypatch):
    assert computed(simulated.SimulatedCuda(monkeypatch), batches()) == EXPECTED


@pytest.mark.parametrize(
    ("owner", "call"),
    [(simulated.Stream, "wait_event"), (simulated.SimulatedCuda, "record_stream")],
)
def test_the_simulation_corrupts_batches_without_the_wait_or_record_stream(
    monkeypatch, owner, call
):
    monkeypatch.setattr(owner, call, lambda *_: None)
    results = computed(simulated.SimulatedCuda(monkeypatch), batches())
    assert results[0] == [simulated.RUBBISH] * 20_000


def test_large_columns_are_parsed_into_pinned_memory_and_small_ones_copied_together(
    monkeypatch, tmp_path
):
    records = [{"large": [float(i)] * 5000, **{f"s{n}": i + n for n in range(9)}} for i in range(8)]
    dataset = TFRecordDataset(write(tmp_path / "data", records), batch_size=4)
    expected = [tensor.tolist() for batch in dataset for tensor in batch.values()]
    gpu = simulated.SimulatedCuda(monkeypatch)
    assert computed(gpu, dataset) == expected
    assert (gpu.staged, gpu.copies) == (0, 2 * 2)
