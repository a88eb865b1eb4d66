"""Where our own reader's time goes."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from torch.utils.data import DataLoader

import tf2torch
from benchmarks.measure import count_rows, median_rate, rate_of, ratio_of
from benchmarks.ours import dataset, epoch_of
from benchmarks.workloads import SHARDS, WORKLOADS, files_of

RECORDS = [name for name in WORKLOADS if name not in ("jpeg", "episodes", "robot")]


def limit():
    """Our rate as a share of reading, inflating and checking alone."""
    from tf2torch.discovery.find import find_files
    from tf2torch.formats.tfrecord.stream import RecordStream
    from tf2torch.storage.access import Storage

    def check(file):
        return sum(len(chunk.damage()) for chunk in RecordStream(file, Storage()))

    def bare(name):
        if WORKLOADS[name].compressed:
            files, pool = find_files(files_of(name), Storage()), ThreadPoolExecutor(os.cpu_count())
            return lambda: sum(pool.map(check, files))
        # The same native reads and CRCs, with a schema that has no columns.
        blind = tf2torch.TFRecordDataset(files_of(name), bytes, batch_size=WORKLOADS[name].batch)
        schema = blind.__tf2torch__.source.schema
        schema.columns, schema.specs = [], {}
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


def inflated_copies():
    """gzip with `cache_mb`, from the second epoch on, as a share of the same records when plain."""

    def look_ups(name, **options):
        view = dataset(name, **options).records
        ids = np.random.default_rng(0).integers(len(view), size=(50, 1024)).tolist()
        return lambda: count_rows(DataLoader(view, batch_sampler=ids))

    def shuffled(name, **options):
        return epoch_of(name, shuffle="global", **options)

    with tempfile.TemporaryDirectory() as os.environ["TF2TORCH_CACHE"]:
        return {
            name: f"{ratio_of(make('gzip', cache_mb=1000), make('tabular'))[2]:.0%}"
            for name, make in [("global", shuffled), ("records", look_ups)]
        }


def small_batches():
    """Tabular records a second."""
    return {
        size: f"{median_rate(epoch_of('tabular', batch_size=size), 1):,.0f}" for size in (32, 128)
    }


def first_batch():
    """Seconds from the end of `import torch` to the first shuffled batch, features inferred."""
    code = (
        "import sys, time, torch; start = time.perf_counter(); import tf2torch; "
        "dataset = tf2torch.TFRecordDataset(sys.argv[1:], batch_size=1024, shuffle=True); "
        "next(iter(tf2torch.Loader(dataset))); print(time.perf_counter() - start)"
    )
    command = [sys.executable, "-c", code, *files_of("tabular")]
    # The first run leaves an index and bytecode, which an installed package has.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    times = [float(subprocess.check_output(command, env=env)) for _ in range(6)]
    return f"{np.median(times[1:]):.2f} s"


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
    epochs["shuffle=True"] = epoch_of("tabular", shuffle=True)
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
            alone, fed, ratio = ratio_of(steps(range(len(loader)), work), steps(loader, work), 9)
            found[f"{name}, {workers} workers"] = (
                f"{1000 / alone:.1f} -> {1000 / fed:.1f} ms, {ratio - 1:+.0%}"
            )
    return found


def _serve(folder, delay, ports):
    from tests.support.server import Server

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


MEASUREMENTS = [
    limit,
    threads,
    shuffled,
    inflated_copies,
    small_batches,
    first_batch,
    cold,
    no_index,
    busy_loop,
    latency,
]
