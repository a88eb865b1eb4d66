"""Everything but the comparison with peers. Each measurement has a process of its own.

python -m benchmarks.details [NAME ...]
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import tf2torch
from benchmarks.measure import (
    count_rows,
    in_process,
    median_rate,
    peak_memory_mb,
    rate_of,
    ratio_of,
    spell,
)
from benchmarks.ours import dataset
from benchmarks.workloads import SHARDS, WORKLOADS, files_of

RECORDS = [name for name in WORKLOADS if name not in ("jpeg", "episodes")]


def epoch_of(case, **options):
    loader = tf2torch.Loader(dataset(case, **options))
    return lambda: count_rows(loader)


def limit():
    """Our rate as a share of reading, inflating and checking alone."""
    from tf2torch.files.find import find_files
    from tf2torch.files.storage import Storage
    from tf2torch.files.stream import RecordStream

    def check(file):
        return sum(len(chunk.damage()) for chunk in RecordStream(file, Storage()))

    def bare(name):
        if WORKLOADS[name].compressed:
            files, pool = find_files(files_of(name), Storage()), ThreadPoolExecutor(os.cpu_count())
            return lambda: sum(pool.map(check, files))
        # The same native reads and CRCs, with a schema that has no columns.
        blind = tf2torch.TFRecordDataset(files_of(name), bytes, batch_size=WORKLOADS[name].batch)
        blind._feed.schema.columns, blind._feed.schema.specs = [], {}
        return lambda: list(blind) and SHARDS * WORKLOADS[name].per_shard

    return {name: f"{ratio_of(epoch_of(name), bare(name))[2]:.0%}" for name in RECORDS}


def threads():
    """Two threads over one."""
    return {
        name: f"{ratio_of(epoch_of(name, threads=2), epoch_of(name, threads=1), 3)[2]:.2f}x"
        for name in [*RECORDS, "jpeg"]
    }


def shuffled():
    """shuffle=True as a share of reading in order."""
    found = {
        name: ratio_of(epoch_of(name, shuffle=True), epoch_of(name))
        for name in ("tabular", "tokens", "vectors", "gzip")
    }
    return {name: f"{rate:,.0f}/s, {share:.0%}" for name, (rate, _, share) in found.items()}


def small_batches():
    """Tabular records a second."""
    return {
        size: f"{median_rate(epoch_of('tabular', batch_size=size), 1):,.0f}" for size in (32, 128)
    }


def stock_dataloader():
    """Tabular records a second through two workers, in whole batches, beside tf.data."""
    theirs = in_process("tf_data.run", "tabular", in_process("tf_data.run", "tabular"))["rate"]
    loader = torch.utils.data.DataLoader(dataset("tabular"), batch_size=None, num_workers=2)
    rate = median_rate(lambda: count_rows(loader))
    return f"{rate:,.0f}/s, {rate / theirs:.1f}x tf.data"


def first_batch():
    """Seconds from the end of `import torch` to the first shuffled batch, features inferred."""
    code = (
        "import sys, time, torch; start = time.perf_counter(); import tf2torch; "
        "dataset = tf2torch.TFRecordDataset(sys.argv[1:], batch_size=1024, shuffle=True); "
        "next(iter(tf2torch.Loader(dataset))); print(time.perf_counter() - start)"
    )
    command = [sys.executable, "-c", code, *files_of("tabular")]
    return f"{np.median([float(subprocess.check_output(command)) for _ in range(6)][1:]):.2f} s"


def cold():
    """One epoch with the files evicted from the page cache, beside plain reads of them."""

    def evict(paths):
        for path in paths:
            with open(path, "rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def read(paths):
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                while file.read(1 << 20):
                    pass
        return SHARDS * WORKLOADS["tabular"].per_shard

    paths, found = files_of("tabular"), {}
    epochs = {"plain reads": lambda: read(paths), "in order": epoch_of("tabular")}
    epochs |= {mode: epoch_of("tabular", shuffle=mode) for mode in ("block", "global")}
    for name, epoch in epochs.items():
        epoch()
        evict(paths)
        found[name] = f"{rate_of(epoch):,.0f}/s"
    return found


def no_index():
    """The first epoch, with inference and the index scan."""
    found = {}
    for name in ("tabular", "gzip", "tokens"):
        epoch_of(name)()
        with tempfile.TemporaryDirectory() as os.environ["TF2TORCH_CACHE"]:
            found[name] = f"{rate_of(lambda name=name: epoch_of(name)()):,.0f}/s"
        del os.environ["TF2TORCH_CACHE"]
    return found


def busy_loop():
    """How much longer a step takes that holds the GIL throughout, than with batches at hand."""

    def steps(batches, work):
        return lambda: sum(sum(range(work)) > 0 for _ in batches)

    found = {}
    for name, work in [("tabular", 300_000), ("gzip", 300_000), ("jpeg", 4_000_000)]:
        for workers in (0, 2) if name == "jpeg" else (0,):
            loader = tf2torch.Loader(dataset(name, paths=files_of(name)[:4]), num_workers=workers)
            alone, fed, ratio = ratio_of(steps(range(len(loader)), work), steps(loader, work), 3)
            found[f"{name}, {workers} workers"] = (
                f"{1000 / alone:.1f} -> {1000 / fed:.1f} ms, {ratio - 1:+.0%}"
            )
    return found


def tenfold():
    """Ten times the files as a share of the rate, and peak MB before and after."""
    found = {}
    for name in ("tabular", "gzip"):
        once = epoch_of(name, shuffle=True)
        rate, before = median_rate(once, 0), peak_memory_mb()
        larger = rate_of(epoch_of(name, paths=files_of(name) * 10, shuffle=True))
        found[name] = f"{larger / rate:.0%}, {before:.0f} -> {peak_memory_mb():.0f} MB"
    return found


def leaks():
    """Resident MB, descriptors and threads after 20 epochs, and after 200 more."""
    import psutil

    epochs = [epoch_of(name, paths=files_of(name)[0], shuffle=True) for name in ("tabular", "gzip")]
    found, process = [], psutil.Process()
    for count in (20, 200):
        for epoch in epochs * count:
            epoch()
        time.sleep(0.1)
        found.append(
            [round(process.memory_info().rss / 2**20), process.num_fds(), process.num_threads()]
        )
    return found


def resume():
    """Milliseconds to the first batch from the start of an epoch, and from its last step."""

    def first(steps):
        loader = tf2torch.Loader(dataset("tabular", shuffle=True))
        loader.load_state_dict({**loader.state_dict(), "history": [[1, 1024, steps]]})
        start = time.perf_counter()
        batches = iter(loader)
        next(batches)
        return 1000 * (time.perf_counter() - start)

    last = len(dataset("tabular")) - 1
    return [f"{np.median([first(steps) for _ in range(7)]):.1f} ms" for steps in (1, last)]


def huge_plan():
    """Seconds to a rank's first ids: 10 billion records, 100,000 files, 1,024 ranks."""
    from tf2torch.order.plan import Plan, Shuffle
    from tf2torch.order.schedule import Batching, Schedule

    def first_ids(shuffle, history):
        start = time.perf_counter()
        plan = Plan.of_epoch(np.full(100_000, 100_000), shuffle, 0, 0)
        next(Schedule(plan, history, Batching(256, True, False), 777, 1024).pools(1 << 14))
        return f"{time.perf_counter() - start:.3f} s"

    shuffles = {
        "global": Shuffle("global"),
        "blocks": Shuffle("block", 1300, 80_000),
        "compressed": Shuffle("block", 0, 80_000, 8),
    }
    return {
        name: [first_ids(s, ()), first_ids(s, ((512, 256, 9000),)) + " resized"]
        for name, s in shuffles.items()
    }


def _serve(folder, delay, ports):
    from tests.files.server import Server

    server = Server(folder, delay)
    ports.put(server.url)
    server.serve_forever()


def latency():
    """A shuffled epoch over HTTP with 50 ms added to each request, as a share of none."""
    found = {}
    for name in ("tabular", "gzip"):
        paths, epochs = files_of(name), []
        for delay in (0.05, 0.0):
            context = multiprocessing.get_context("spawn")
            ports = context.Queue()
            context.Process(
                target=_serve, args=(os.path.dirname(paths[0]), delay, ports), daemon=True
            ).start()
            url = ports.get()
            epochs.append(
                epoch_of(
                    name, paths=[f"{url}/{os.path.basename(p)}" for p in paths] * 3, shuffle=True
                )
            )
        slow, _, share = ratio_of(*epochs, 3)
        found[name] = f"{slow:,.0f}/s, {share:.0%}"
    return found


def resident():
    """ResidentLoader over a stock DataLoader at batch 50,000, shuffled; and 1.4 billion items."""

    class Indices:
        def __len__(self):
            return 1_400_000_000

        def __getitem__(self, index):
            return index

    before, start = peak_memory_mb(), time.perf_counter()
    next(iter(tf2torch.ResidentLoader(Indices(), 50_000, shuffle=True)))
    huge = f"{time.perf_counter() - start:.2f} s, +{peak_memory_mb() - before:.0f} MB"
    data = torch.rand(500_000, 4), torch.rand(500_000)
    ours = tf2torch.ResidentLoader(data, 50_000, shuffle=True)
    stock = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*data), 50_000, shuffle=True)
    rate, _, ratio = ratio_of(
        lambda: sum(len(x) for x, _ in ours), lambda: sum(len(x) for x, _ in stock), 3
    )
    return {"rate": f"{rate:,.0f}/s, {ratio:.0f}x", "1.4 billion": huge}


def tf_dataset():
    """TFDataset as a share of iterating the bare pipeline, with its default copy and without."""
    from benchmarks.tf_data import KEPT, TUNINGS, pipeline

    found = {}
    for name, copy in [("vectors", True), ("vectors", False), ("jpeg", True)]:
        bare = pipeline(name, **TUNINGS[0], antialias=False).repeat()
        ours = iter(tf2torch.TFDataset(bare, copy=copy))
        KEPT.append((spell(ours, 1), spell(iter(bare), 1)))
        share = ratio_of(*KEPT[-1], 3)[2]
        found[f"{name}, copy={copy}"] = f"{share:.0%}"
    return found


def plain_resize():
    """Our images over tf.data's when it skips antialiasing, which is less work than ours."""
    found = {}
    for case in ("jpeg", "jpeg_crop"):
        ours, theirs = in_process("ours.run", case), in_process("tf_data.run", case, 0, False)
        found[case] = f"{ours['rate'] / theirs['rate']:.2f}x"
    return found


def compat():
    """A program for the tfrecord package, on tabular records, after changing its import."""
    theirs, ours = (
        in_process("peers.tfrecord", "tabular", p)["rate"]
        for p in ("tfrecord", "tf2torch.compat.tfrecord")
    )
    return f"{ours:,.0f}/s, {ours / theirs:.1f}x"


MEASUREMENTS = [
    limit,
    threads,
    shuffled,
    small_batches,
    stock_dataloader,
    first_batch,
    cold,
    no_index,
    busy_loop,
    tenfold,
    leaks,
    resume,
    huge_plan,
    latency,
    resident,
    tf_dataset,
    plain_resize,
    compat,
]

if __name__ == "__main__":
    for workload in WORKLOADS:
        files_of(workload)
    for measurement in MEASUREMENTS:
        if measurement.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            result = in_process(f"details.{measurement.__name__}")
            print(f"{measurement.__name__}: {measurement.__doc__}\n    {result}", flush=True)
