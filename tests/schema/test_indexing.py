import pytest
import torch

from tests.support.helpers import EVERY_DTYPE, noise, raw_bytes
from tf2torch import Ragged, ResidentLoader


@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
def test_resident_rows_of_every_dtype_keep_their_bits(dtype):
    dense, values = noise(dtype, 6, 3), noise(dtype, 15)
    rows = Ragged(values, torch.tensor([0, *range(6)]).cumsum(0))  # row i has i items
    data = torch.arange(6), dense, rows
    ((ids, some_dense, some_rows),) = ResidentLoader(data, 6, shuffle=True, device="cpu")
    assert some_dense.dtype == some_rows.dtype == dtype
    assert list(map(raw_bytes, some_dense)) == [raw_bytes(dense[i]) for i in ids]
    assert list(map(raw_bytes, some_rows)) == [raw_bytes(rows[i]) for i in ids]


def test_indices_are_not_freed_under_a_copy_that_may_read_them_later(monkeypatch):
    """The meta device stands for MPS: only CUDA promises to read pageable memory at once."""
    data, to, asynchronous = torch.zeros(4, device="meta"), torch.Tensor.to, []

    def watched(tensor, device, non_blocking=False):
        if tensor.is_cpu:
            asynchronous.append(non_blocking)
        return to(tensor, device)

    monkeypatch.setattr(torch.Tensor, "to", watched)
    list(ResidentLoader((data, data), 2, device="meta"))
    assert asynchronous == [False, False]
