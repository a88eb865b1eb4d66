"""How much of a host one process can use, and how much of a training step it leaves."""

import contextlib
import os
import resource
import time

import torch

import tf2torch
from benchmarks.measure import count_rows, ratio_of
from benchmarks.ours import dataset, epoch_of
from benchmarks.workloads import SHARDS, WORKLOADS, files_of

STEP_SECONDS = 0.0015


def loader_of(case, **options):
    """A "mix" draws on four tables, each a quarter of the files, for an epoch of them all."""
    if case != "mix":
        return tf2torch.Loader(dataset(case, shuffle=True, **options))
    paths, table = files_of("tabular"), WORKLOADS["tabular"]
    members = [dataset("tabular", paths=paths[n::4], shuffle=True, **options) for n in range(4)]
    steps = SHARDS * table.per_shard // table.batch
    return tf2torch.Loader(tf2torch.mix(members, [0.4, 0.3, 0.2, 0.1], steps=steps))


def mixing():
    """A mix of four tables, and its share of the rate of one shuffled table."""
    loader = loader_of("mix")
    rate, _, share = ratio_of(lambda: count_rows(loader), epoch_of("tabular", shuffle=True), 9)
    return f"{rate:,.0f}/s, {share:.0%}"


def seconds_by_thread():
    found = {}
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/schedstat") as file:
            found[thread] = int(file.read().split()[0]) / 1e9
    return found


def cores_of(loader):
    """Over one pass, with the helpers' times read just before they end."""
    before, began, helpers = seconds_by_thread(), sum(resource.getrusage(0)[:2]), {}
    own, last = time.thread_time(), len(loader) - 2
    for step, _ in enumerate(loader):
        if step == last:
            looking = time.thread_time()
            helpers = {k: v - before.get(k, 0) for k, v in seconds_by_thread().items()}
            own += time.thread_time() - looking
    helpers[str(os.getpid())] = time.thread_time() - own
    return (sum(resource.getrusage(0)[:2]) - began) / max(helpers.values())


def usable_cores():
    """All CPU time over the busiest thread's, with threads=32: the median of nine epochs."""
    found = {}
    for case in ("tabular", "mix", "tokens", "vectors", "padded", "gzip", "jpeg_crop"):
        loader = loader_of(case, threads=32)
        found[case] = f"{sorted([cores_of(loader) for _ in range(10)][1:])[4]:.1f}"
    return found


def host_bound_step():
    """The speed that a 1.5 ms step of small torch calls keeps, with one thread to feed it."""
    torch.set_num_threads(1)
    value = torch.ones(8)

    def work(calls):
        for _ in range(calls):
            value.mul(2)

    work(10_000)
    began = time.perf_counter()
    work(100_000)
    calls = round(100_000 * STEP_SECONDS / (time.perf_counter() - began))

    def steps(batches):
        return lambda: sum(work(calls) or 1 for _ in batches)

    found = {}
    for case in ("tabular", "tokens", "padded", "mix"):
        loader = loader_of(case, threads=1)
        found[case] = f"{ratio_of(steps(loader), steps(range(len(loader))), 9)[2]:.0%}"
    return found


MEASUREMENTS = [mixing, usable_cores, host_bound_step]
