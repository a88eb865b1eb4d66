import pytest
import torch

from tests.cuda.support import needs_cuda, needs_kernels
from tests.support.helpers import EVERY_DTYPE, ids_of, noise, numbered, raw_bytes
from tf2torch import Ragged, ResidentLoader, TFRecordDataset

pytestmark = needs_cuda


@needs_kernels
def test_resident_data_is_served_from_the_gpu(tmp_path):
    batches = list(ResidentLoader(TFRecordDataset(numbered(tmp_path, [99])), 10, shuffle=True))
    assert (sorted(ids_of(batches)), batches[0]["id"].is_cuda) == (list(range(99)), True)


@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
def test_every_dtype_has_a_kernel_to_index_it(dtype, monkeypatch):
    data = noise(dtype, 40, 3).cuda()
    # Without kernels the stand-in cannot count the items taken. Each row has one.
    monkeypatch.setattr(torch.Tensor, "repeat_interleave", lambda shifts, _: shifts)
    rows = Ragged(data, torch.arange(41).cuda())
    dense, ragged = next(iter(ResidentLoader((data, rows), 32, shuffle=True)))
    assert (dense.shape, dense.dtype, dense.is_cuda) == ((32, 3), dtype, True)
    assert (len(ragged), ragged.dtype) == (32, dtype)


@needs_kernels
@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
def test_every_dtype_keeps_its_values(dtype):
    dense, values = noise(dtype, 40, 3), noise(dtype, 40 * 39 // 2)
    rows = Ragged(values, torch.tensor([0, *range(40)]).cumsum(0))  # row i has i items
    data = torch.arange(40).cuda(), dense.cuda(), rows.to("cuda")
    for ids, some_dense, some_rows in ResidentLoader(data, 32, shuffle=True):
        for place, i in enumerate(ids.tolist()):
            assert raw_bytes(some_dense[place]) == raw_bytes(dense[i])
            assert raw_bytes(some_rows[place]) == raw_bytes(rows[i])


@needs_kernels
@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint64, torch.float8_e5m2], ids=str)
def test_rows_of_a_dtype_that_torch_cannot_index_are_padded(dtype):
    rows = Ragged(torch.tensor([1, 2, 3]).to(dtype), torch.tensor([0, 1, 3])).to("cuda")
    assert rows.to_padded(7).cpu().tolist() == [[1, 7], [2, 3]]


def test_control_torch_cannot_index_uint16_on_the_gpu():
    data = noise(torch.uint16, 4).cuda()
    with pytest.raises(RuntimeError, match="not implemented for 'UInt16'"):
        data[torch.tensor([1, 0]).cuda()]
