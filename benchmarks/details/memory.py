"""Peak memory on awkward data, beside the bound that the manual states."""

import gzip
import os
import tempfile
import time
from collections import deque
from pathlib import Path

import torch

from benchmarks.measure import in_process, peak_memory_mb
from benchmarks.workloads import data_folder


def frames(count, padding):
    import tf2torch

    with tempfile.TemporaryDirectory() as folder:
        with tf2torch.TFRecordWriter(f"{folder}/frames") as writer:
            for number in range(count):
                writer.write({"id": number % 100, **({"x": bytes(padding)} if padding else {})})
        return Path(folder, "frames").read_bytes()


# Name: (records in a gzip member, their padding, such members at the full size), for each run.
FILES = {
    "mixed": [(250, 4000, 80)],
    "global": [(250, 4000, 1000)],
    "uneven": [(1000, 200, 1000), (1, 1 << 20, 1000)],
    "tiny": [(10_000, 0, 1000)],
    "inferred": [(10_000, 0, 200)],
}


def file_of(case, tenths):
    path = data_folder() / "memory" / f"{case}-{tenths}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        runs = FILES.get(case) or [(1, tenths * 50 << 20, 10 // tenths)]  # one huge record
        members = (gzip.compress(frames(n, pad), 1) * (m * tenths // 10) for n, pad, m in runs)
        path.write_bytes(b"".join(members))
    return str(path)


def peak_of(case, path):
    """In a fresh process with an empty cache, so that the scan for an index counts too."""
    before, start = peak_memory_mb(), time.perf_counter()
    import tf2torch

    def dataset(**options):
        return tf2torch.TFRecordDataset(path, {"id": tf2torch.Fixed(torch.int64)}, **options)

    def mixed():
        source = dataset(batch_size=50, rank=0, world_size=2)
        return tf2torch.mix([source], [1], steps=40 * len(source))

    makers = {
        "mixed": mixed,
        "global": lambda: dataset(batch_size=256, shuffle="global"),
        "uneven": lambda: dataset(batch_size=8, shuffle_buffer_mb=8),
        "tiny": lambda: dataset(batch_size=1024, shuffle=True),
        "huge": lambda: tf2torch.TFRecordDataset(path, ["id"]),
    }
    with tempfile.TemporaryDirectory() as os.environ["TF2TORCH_CACHE"]:
        if case == "inferred":
            tf2torch.TFRecordDataset(path)
        else:
            deque(tf2torch.Loader(makers[case]()), 0)
    return f"{peak_memory_mb() - before:.0f} MB, {time.perf_counter() - start:.1f} s"


def awkward_memory():
    """Peak MB over `import torch` at a tenth of each size and at the full one. See `peak_of`."""
    return {
        case: [in_process("details.memory.peak_of", case, file_of(case, n)) for n in (1, 10)]
        for case in [*FILES, "huge"]
    }


def many_members():
    """Time to index a gzip file with a member for each record, as a multiple of `gzip.open`'s."""
    import tf2torch

    data, count = frames(100, 50) * 1000, 100_000
    size = len(data) // count
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TF2TORCH_CACHE"], path = folder, Path(folder, "data")
        records = (data[at : at + size] for at in range(0, len(data), size))
        path.write_bytes(b"".join(map(gzip.compress, records)))
        dataset, start = tf2torch.TFRecordDataset(path, bytes), time.perf_counter()
        assert len(dataset) == count
        ours = time.perf_counter() - start
        gzip.open(path).read()  # noqa: SIM115
        return f"{ours / (time.perf_counter() - start - ours):.2f}x"


MEASUREMENTS = [awkward_memory, many_members]
