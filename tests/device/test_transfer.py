import threading

import pytest
import torch

from tests.support import simulated_device as simulated
from tf2torch import Loader, Ragged
from tf2torch.schema.batch.nest import is_plain


def computed(gpu):
    source = (
        {"x": torch.full((2,), i), "rows": Ragged(torch.tensor([i + 0.5]), torch.tensor([0, 1]))}
        for i in range(6)
    )
    results = []
    for batch in Loader(source, device="cuda:0"):
        for tensor in batch["x"], batch["rows"].values, batch["rows"].offsets:
            gpu.launch(tensor, results)
    gpu.compute.run()
    return results


def test_compute_sees_whole_batches_though_copies_complete_late(monkeypatch):
    expected = [value for i in range(6) for value in ([i, i], [i + 0.5], [0, 1])]
    assert computed(simulated.SimulatedCuda(monkeypatch)) == expected


@pytest.mark.parametrize(
    ("owner", "call"),
    [(simulated.Stream, "wait_event"), (simulated.SimulatedCuda, "record_stream")],
)
def test_the_simulation_corrupts_batches_without_the_wait_or_record_stream(
    monkeypatch, owner, call
):
    monkeypatch.setattr(owner, call, lambda *_: None)
    assert computed(simulated.SimulatedCuda(monkeypatch))[0] == [simulated.RUBBISH] * 2


def test_the_users_code_runs_in_the_loops_thread_and_ahead_of_the_step_after_a_peek(monkeypatch):
    simulated.SimulatedCuda(monkeypatch)
    threads = []

    def source():
        for _ in range(7):
            threads.append(threading.get_ident())
            yield torch.ones(2)

    drawn = [len(threads) for _ in Loader(source(), device="cuda:0", prefetch=3)]
    assert (drawn, set(threads)) == ([1, 5, 6, 7, 7, 7, 7], {threading.get_ident()})


@pytest.mark.filterwarnings("ignore")  # torch's own, about these kinds
def test_quantized_and_nested_tensors_are_left_for_the_hand_over():
    quantized = torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.quint8)
    nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    assert [is_plain(x) for x in (quantized, nested, torch.ones(2))] == [False, False, True]
