"""Copy rates, and files to the GPU from end to end. Needs a real GPU: make test-gpu"""

import importlib.util
import itertools
import statistics
import time

import torch

import tf2torch
from benchmarks.measure import count_rows, print_table
from benchmarks.ours import dataset
from benchmarks.workloads import files_of
from tf2torch.runtime.slots import thread_budget

BATCHES, BATCH_BYTES = 50, 64 << 20
# Workload: (GPU time of one training step in seconds, how often an epoch goes through its files)
TRAINING = {"tabular": (0.002, 1), "jpeg": (0.020, 4)}


def seconds_of(loop, runs=3):
    """The median of a few runs, after one to warm up."""
    times = []
    for _ in range(runs + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        loop()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def training_loop(step_seconds):
    """A loop whose step occupies the GPU for a fixed time, and then reads a result, as a loss."""
    cycles = int(step_seconds * 10**8 / seconds_of(lambda: torch.cuda._sleep(10**8)))  # noqa: SLF001
    loss = torch.zeros((), device="cuda")

    def train(batches):
        for _ in batches:
            torch.cuda._sleep(cycles)  # noqa: SLF001
            loss.item()

    return train


def copy_rates():
    pageable = torch.ones(BATCH_BYTES, dtype=torch.uint8)
    pinned, target = pageable.pin_memory(), pageable.cuda()

    def drain(batches):
        return sum(1 for _ in batches)

    loops = {
        "the link: `copy_` from pinned memory": lambda: drain(
            target.copy_(pinned, non_blocking=True) for _ in range(BATCHES)
        ),
        "`.cuda()` from pageable memory": lambda: drain(pageable.cuda() for _ in range(BATCHES)),
        "`Loader` from pinned memory": lambda: drain(tf2torch.Loader([pinned] * BATCHES)),
        "`Loader` from pageable memory": lambda: drain(tf2torch.Loader([pageable] * BATCHES)),
    }
    for name, loop in loops.items():
        yield name, f"{BATCHES * BATCH_BYTES / 1e9 / seconds_of(loop):.1f}"


def end_to_end(name):
    step_seconds, repeats = TRAINING[name]
    records = dataset(name, paths=files_of(name) * repeats, shuffle=True)
    count, train = count_rows(records), training_loop(step_seconds)
    busy = len(records) * step_seconds

    epochs = itertools.count(1)

    def moved_in_the_loop():
        records.set_epoch(next(epochs))
        return ({key: value.cuda() for key, value in batch.items()} for batch in records)

    loader = tf2torch.Loader(records)
    for how, epoch in {
        "`.cuda()` in the loop": moved_in_the_loop,
        "`Loader`": lambda: loader,
    }.items():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        rate = count / seconds_of(lambda epoch=epoch: count_rows(epoch()))
        share = busy / seconds_of(lambda epoch=epoch: train(epoch()), runs=2)
        memory = torch.cuda.max_memory_reserved() >> 20
        step = f"{step_seconds * 1e3:g} ms"
        yield name, how, f"{rate:,.0f}", step, f"{share:.0%}", memory


def main():
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device, and torch finds none.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {thread_budget()} threads\n")
    names = list(TRAINING)
    if not all(map(importlib.util.find_spec, ["simplejpeg", "PIL"])):
        names.remove("jpeg")
        print("JPEG is left out, since it needs the image extra: simplejpeg and pillow.\n")
    print_table(
        ["Files", "Moved by", "Records/s, no step", "Step", "GPU busy", "GPU MiB"],
        itertools.chain.from_iterable(map(end_to_end, names)),
    )
    if hasattr(torch.cuda, "host_memory_stats"):  # from torch 2.7
        pinned = torch.cuda.host_memory_stats()["allocated_bytes.peak"]
        print(f"\nAll of that pinned {pinned >> 20} MiB.")
    print()
    print_table([f"Batches of {BATCH_BYTES >> 20} MiB", "GB/s"], copy_rates())


if __name__ == "__main__":
    main()
