import gzip
import sys
import threading
import time

import pytest
import torch

from tests.cuda.support import device_calls, keep_busy, needs_cuda, needs_kernels, needs_stand_in
from tests.support.helpers import (
    EVERY_DTYPE,
    at_epoch,
    flip,
    noise,
    plain,
    raw_bytes,
    run,
    script,
    write,
)
from tf2torch import Fixed, Loader, RecordId, TFRecordDataset, VarLen, mix
from tf2torch.device.transfer import side_stream
from tf2torch.schema.batch.nest import leaves

pytestmark = needs_cuda


def wrong_batches(copies_ahead):
    """Either compute outruns the copies, or it is outrun by the reuse of their memory."""
    sizes = {"large": 1 << 20, **dict.fromkeys("abcd", 3)}
    source = ({key: torch.full((n,), i) for key, n in sizes.items()} for i in range(100, 130))
    seen = []
    for batch in Loader(source):
        if copies_ahead:
            keep_busy()
        seen.append([tensor.clone() for tensor in batch.values()])
        if copies_ahead:
            time.sleep(0.005)  # for the background thread to queue its next copy
            side_stream(batch["large"].device).synchronize()
    assert len(seen) == 30
    return [i for i, tensors in enumerate(seen, 100) if any((t.cpu() != i).any() for t in tensors)]


@pytest.mark.parametrize("copies_ahead", [False, True])
def test_batches_are_whole_whether_compute_or_the_copy_is_ahead(copies_ahead):
    assert wrong_batches(copies_ahead) == []


@needs_stand_in
@pytest.mark.parametrize(
    ("owner", "call", "copies_ahead"),
    [(torch.cuda.Stream, "wait_event", False), (torch.Tensor, "record_stream", True)],
)
def test_control_batches_are_wrong_without_the_wait_or_record_stream(
    monkeypatch, owner, call, copies_ahead
):
    monkeypatch.setattr(owner, call, lambda *_: None)
    assert wrong_batches(copies_ahead)


def refilled_buffer():
    buffer = torch.empty(1 << 22, dtype=torch.int64, pin_memory=True)
    for i in range(8):
        buffer[-1] = i
        yield buffer


def test_a_source_may_refill_its_pinned_buffer():
    assert [batch[-1].item() for batch in list(Loader(refilled_buffer()))] == list(range(8))


def test_control_an_asynchronous_copy_reads_the_refilled_buffer():
    keep_busy()
    batches = [buffer.to("cuda", non_blocking=True) for buffer in refilled_buffer()]
    assert [batch[-1].item() for batch in batches] != list(range(8))


def test_a_source_that_computes_on_the_gpu_does_so_on_the_loops_stream():
    def source():
        yield torch.cuda.current_stream().cuda_stream

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert list(Loader(source())) == [stream.cuda_stream]


@pytest.mark.parametrize("workers", [0, 2])
def test_records_arrive_on_the_gpu_as_ordinary_tensors(tmp_path, workers):
    records = [
        {"large": [float(i)] * 5000, "some": [i] * (i % 4), **{f"n{n}": i + n for n in range(5)}}
        for i in range(200)
    ]
    dataset = TFRecordDataset(write(tmp_path / "data", records), batch_size=32)
    batches = list(Loader(dataset, num_workers=workers))
    assert plain(batches) == plain(list(dataset))
    assert {value.device.type for batch in batches for value in batch.values()} == {"cuda"}
    columns = [batches[0][f"n{n}"] for n in range(5)]
    assert [column.untyped_storage().nbytes() for column in columns] == [32 * 8] * 5


def test_large_columns_are_parsed_straight_into_pinned_memory(tmp_path, monkeypatch):
    path = write(tmp_path / "data", [{"large": [float(i)] * 5000} for i in range(8)])
    monkeypatch.delattr("tf2torch.device.transfer._stage")
    batches = list(Loader(TFRecordDataset(path, batch_size=4)))
    assert [row[-1].item() for batch in batches for row in batch["large"]] == list(range(8))


AWKWARD = {
    "expanded": lambda: torch.arange(512).expand(32, 512),
    "expanded and small": lambda: torch.arange(4).expand(3, 4),
    "expanded and pinned": lambda: torch.arange(512).pin_memory().expand(32, 512),
    "overlapping": lambda: torch.arange(20_000).unfold(0, 8, 1),
    "strided": lambda: torch.arange(40_000)[::2],
    "transposed": lambda: torch.rand(3, 5).T,
    "channels last": lambda: torch.rand(2, 3, 80, 80).to(memory_format=torch.channels_last),
    "scalar": lambda: torch.tensor(3),
    "empty": lambda: torch.zeros(0, 3),
    "parameter": lambda: torch.nn.Parameter(torch.rand(3)),
    "on the GPU": lambda: torch.arange(9).cuda(),
    "on the last GPU": lambda: torch.arange(9).to(torch.cuda.device_count() - 1),
    "sparse": lambda: torch.eye(4).to_sparse(),
    "compressed": lambda: torch.eye(4).to_sparse_csr(),
}


def moved_as_by_to(tensors):
    (batch,) = Loader([tensors])
    for ours, source in zip(batch, tensors, strict=True):
        theirs = source.to("cuda")
        assert (ours.device, ours.layout) == (theirs.device, theirs.layout)
        assert ours.requires_grad == theirs.requires_grad
        assert ours.layout != torch.strided or ours.stride() == theirs.stride()
        assert torch.equal(ours.cpu().to_dense(), source.cpu().to_dense())


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("kind", AWKWARD)
def test_a_tensor_arrives_as_to_would_move_it(kind, count):
    moved_as_by_to([AWKWARD[kind]() for _ in range(count)])


@needs_kernels
@pytest.mark.parametrize("size", [3, 20_000])
def test_lazily_conjugated_and_negated_tensors_keep_their_values(size):
    moved_as_by_to([torch.rand(size, dtype=torch.complex64).conj() for _ in range(5)])
    moved_as_by_to([torch.rand(size, dtype=torch.complex64).conj().imag for _ in range(5)])


@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
def test_every_dtype_arrives_packed_or_alone(dtype):
    tensors = [noise(dtype, rows, 3) for rows in (1, 2, 3, 4, 5, 30_000)]
    (batch,) = Loader([tensors])
    assert [(t.dtype, t.is_cuda) for t in batch] == [(dtype, True)] * 6
    assert list(map(raw_bytes, batch)) == list(map(raw_bytes, tensors))


def graph(kind):
    data = pytest.importorskip("torch_geometric.data")
    x, edges = torch.rand(5000, 4), torch.randint(5000, (2, 9))
    return {
        "plain": lambda: data.Batch.from_data_list([data.Data(x=x, edge_index=edges)] * 2),
        "on the GPU": lambda: data.Data(x=x, edge_index=edges).to("cuda"),
        "partly on the GPU": lambda: data.Data(x=x, edge_index=edges.cuda()),
        "sparse": lambda: data.Data(x=x, adj_t=torch.eye(4).to_sparse()),
        "compressed": lambda: data.Data(x=x, adj_t=torch.eye(4).to_sparse_csr()),
        "expanded": lambda: data.Data(x=x[0].expand(9, 4), name="kept"),
        "heterogeneous": lambda: data.HeteroData(user={"x": x}, item={"x": x.cuda()}),
    }[kind]()


def tensors_of(data):
    return [v for store in data.stores for v in store.values() if isinstance(v, torch.Tensor)]


@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "on the GPU",
        "partly on the GPU",
        "sparse",
        "compressed",
        "expanded",
        "heterogeneous",
    ],
)
def test_a_graph_arrives_whatever_it_holds_and_the_source_keeps_its_own(kind):
    source = graph(kind)
    before = tensors_of(source)
    (moved,) = Loader([source])
    assert type(moved) is type(source)
    assert list(map(id, tensors_of(source))) == list(map(id, before))
    for ours, theirs in zip(tensors_of(moved), before, strict=True):
        assert ours.is_cuda and torch.equal(ours.cpu().to_dense(), theirs.cpu().to_dense())


@pytest.mark.parametrize("device", [None, "cpu", "cuda"])
def test_a_tensordict_arrives_in_every_epoch(device):
    tensordict = pytest.importorskip("tensordict")
    source = tensordict.TensorDict({"x": torch.arange(3)}, batch_size=[3], device=device)
    before = source["x"]
    for _ in range(2):
        (moved,) = Loader([source])
        assert (moved.device.type, moved["x"].is_cuda) == ("cuda", True)
        assert moved["x"].tolist() == [0, 1, 2] and source["x"] is before


class Holder:
    """An object with the three methods of an asynchronous copy."""

    def __init__(self, tensor):
        self.tensor, self.non_blocking = tensor, None

    def pin_memory(self):
        return Holder(self.tensor.pin_memory())

    def to(self, device, non_blocking=False):
        self.tensor = self.tensor.to(device, non_blocking=non_blocking)
        self.non_blocking = non_blocking
        return self

    def record_stream(self, stream):
        self.tensor.record_stream(stream)


@pytest.mark.parametrize("kind", ["transposed", "expanded", "on the GPU", "sparse"])
def test_an_object_overlaps_its_copy_if_it_can_and_moves_anyway(kind):
    tensor = AWKWARD[kind]()
    (moved,) = Loader([Holder(tensor)])
    assert (moved.tensor.is_cuda, moved.non_blocking) == (True, kind == "transposed")
    assert torch.equal(moved.tensor.cpu().to_dense(), tensor.cpu().to_dense())


@pytest.mark.parametrize(
    "make",
    [AWKWARD["expanded"], lambda: graph("on the GPU"), lambda: graph("sparse")],
    ids=["expanded", "graph on the GPU", "sparse graph"],
)
def test_control_the_usual_asynchronous_copy_refuses_these(make):
    source = make()
    with pytest.raises(RuntimeError, match=r"memory location|pin|record_stream"):
        source.pin_memory().to("cuda", non_blocking=True).record_stream(torch.cuda.current_stream())


def calls_for_forty_columns():
    batch = [torch.full((1024,), i, dtype=torch.float32 if i < 13 else None) for i in range(40)]
    torch.cuda.synchronize()
    with device_calls() as calls:
        (moved,) = Loader([batch])
    assert plain(moved) == plain(batch)
    return calls.total()


def test_forty_columns_cost_three_device_calls_for_each_dtype():
    assert 0 < calls_for_forty_columns() <= 6


def test_control_unpacked_they_cost_one_each(monkeypatch):
    monkeypatch.setattr("tf2torch.device.transfer._FEWEST_TO_PACK", 41)
    assert calls_for_forty_columns() == 40


def test_no_ordinary_stream_is_the_one_that_copies():
    ordinary = {torch.cuda.Stream().cuda_stream for _ in range(100)}
    assert len(ordinary) < 100  # the control: they do repeat
    assert side_stream(torch.device("cuda", 0)).cuda_stream not in ordinary


@needs_kernels
@pytest.mark.parametrize("mode", ["thread_local", "global"], ids=["documented", "control"])
def test_a_cuda_graph_can_be_captured_inside_the_loop(tmp_path, mode):
    code = """
        import sys, threading, torch, tf2torch

        capturing, copied = threading.Event(), threading.Event()

        def source():  # larger and larger, so that the background thread allocates in the capture
            try:
                for i in range(8):
                    yield torch.full((100_000 << i,), float(i))
                    capturing.wait()
            finally:
                copied.set()

        static, step, sums = torch.zeros(1000, device="cuda"), None, []
        for batch in tf2torch.Loader(source(), prefetch=9):
            static.copy_(batch[:1000])
            if step is None:
                step = torch.cuda.CUDAGraph()
                with torch.cuda.graph(step, capture_error_mode=sys.argv[1]):
                    capturing.set()
                    copied.wait(5)  # in the control, the thread fails before it is done
                    total = static.sum()
            step.replay()
            sums.append(int(total))
        print(sums)
    """
    done = run(sys.executable, script(tmp_path, code), mode, check=mode == "thread_local")
    if mode == "global":
        assert done.returncode and "during capture" in done.stderr, done.stderr
    else:
        assert done.stdout == f"{[1000 * i for i in range(8)]}\n"


def are_equal(batches, others):
    """Without pytest's comparison, which for so many numbers would take gigabytes."""
    return plain(list(batches)) == plain(list(others))


def table(folder, count=200):
    records = [
        {"large": [i] * 9000, "some": [i] * (i % 4), "padded": [i] * (i // 9), "name": "a"}
        | {f"n{n}": i + n if n % 2 else float(i) for n in range(40)}
        for i in range(count)
    ]
    return write(folder / "data", records)


@pytest.mark.parametrize("kind", ["records", "mixed", "packs", "gzip"])
def test_a_native_dataset_arrives_whole_with_no_python_thread(tmp_path, kind):
    path = table(tmp_path)
    if kind == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes(), 1))
    features = TFRecordDataset(path).features | {"padded": VarLen(torch.int32, pad=-1)}
    dataset = TFRecordDataset(path, features, batch_size=8, shuffle=True)
    shaped = {
        "mixed": mix([dataset, dataset], [1, 2], steps=30),
        "packs": dataset.pack("large", 9999),
    }
    source, before = shaped.get(kind, dataset), set(threading.enumerate())
    batches = [(batch, set(threading.enumerate()) - before) for batch in Loader(source)]
    assert not any(threads for _, threads in batches)
    assert are_equal([batch for batch, _ in batches], at_epoch(source))
    tensors = [x for batch, _ in batches for x in leaves(batch) if isinstance(x, torch.Tensor)]
    assert all(x.is_cuda and x.untyped_storage().nbytes() == x.nbytes for x in tensors)


def test_a_table_crosses_in_one_copy(tmp_path):
    dataset = TFRecordDataset(table(tmp_path, 8), [f"n{n}" for n in range(40)], batch_size=8)
    torch.cuda.synchronize()
    with device_calls() as calls:
        (batch,) = Loader(dataset)
    assert plain([batch]) == plain(list(dataset))
    assert 0 < calls.total() <= 1 + 2 * 2  # a table of the parts and a kernel, for each dtype


def wrong_native_batches(folder, copies_ahead):
    dataset, seen = TFRecordDataset(table(folder), batch_size=8), []
    for batch in Loader(dataset):
        if copies_ahead:
            keep_busy()
        seen.append([batch[key].clone() for key in ("large", "n1")])
        if copies_ahead:
            side_stream(batch["large"].device).synchronize()
    return plain(seen) != plain([[batch["large"], batch["n1"]] for batch in dataset])


@pytest.mark.parametrize("copies_ahead", [False, True])
def test_native_batches_are_whole_whether_compute_or_the_copy_is_ahead(tmp_path, copies_ahead):
    assert not wrong_native_batches(tmp_path, copies_ahead)


@needs_stand_in
@pytest.mark.parametrize(
    ("owner", "call", "copies_ahead"),
    [(torch.cuda.Stream, "wait_event", False), (torch.Tensor, "record_stream", True)],
)
def test_control_native_batches_are_wrong_without_the_wait_or_record_stream(
    tmp_path, monkeypatch, owner, call, copies_ahead
):
    monkeypatch.setattr(owner, call, lambda *_: None)
    assert wrong_native_batches(tmp_path, copies_ahead)


def test_rows_that_vary_are_pinned_at_once_when_their_size_is_known(tmp_path, monkeypatch):
    path = write(tmp_path / "data", [{"x": [i] * (9000 + i % 5), "id": i} for i in range(40)])
    features = {"x": VarLen(torch.int64, pad=0), "id": Fixed(int)}
    dataset = TFRecordDataset(path, features, batch_size=4)
    assert are_equal(Loader(dataset), dataset)
    monkeypatch.delattr("tf2torch.device.transfer._stage")
    assert are_equal(Loader(dataset), dataset)


@pytest.mark.parametrize("options", [{}, {"on_error": "skip"}], ids=["sound", "damaged"])
def test_a_batch_that_specs_finish_still_arrives(tmp_path, options):
    path = table(tmp_path, 30)
    features = TFRecordDataset(path).features | ({} if options else {"id": RecordId()})
    if options:
        flip(path, 5000)
    dataset = TFRecordDataset(path, features, batch_size=8, **options)
    assert are_equal(Loader(dataset), dataset)


@needs_stand_in
def test_no_thread_makes_a_context_on_a_gpu_that_is_not_the_loaders(tmp_path):
    code = """
        import sys, torch, tf2torch
        for features in ({}, {"name": tf2torch.Raw(torch.uint8, ["n1", -1])}):  # which is costly
            features = {"large": tf2torch.Fixed(int, 9000), **features}
            dataset = tf2torch.TFRecordDataset(sys.argv[1], features, batch_size=1).subset([0])
            list(tf2torch.Loader(dataset, device="cuda:1"))
        print(int(torch._C._cuda_hasPrimaryContext(0)), int(torch._C._cuda_hasPrimaryContext(1)))
    """
    assert run(sys.executable, script(tmp_path, code), table(tmp_path, 8)).stdout == "0 1\n"
