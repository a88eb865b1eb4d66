"""What is measured. Each measurement lasts for a set time, however fast the machine is."""

import contextlib
import itertools
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.utils.data import DataLoader

import tf2torch
from benchmarks.gpu import models
from benchmarks.measure import print_table
from benchmarks.ours import dataset
from benchmarks.workloads import WORKLOADS, files_of
from tf2torch.runtime.slots import thread_budget

THREADS = (1, 2, 4, 8, 16)
CASES = ("tabular", "clicks", "tokens", "padded", "jpeg_crop")
GOAL = 0.97  # of the steps a second on resident batches


def run(phase, device, has_models):
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device, and torch finds none.")
    if not has_models:
        models.resnet = models.click_model = lambda device: len
    globals()[phase](torch.device(device))


def finish(device):
    if device.type == "cuda":
        torch.cuda.synchronize()


def endless(loader):
    while True:
        yield from loader


def shuffled(case, **options):
    """Its files are listed several times, so that an epoch lasts for a while on many cores."""
    paths = files_of(case.removesuffix("_crop")) * 16
    return dataset(case, paths=paths, shuffle=True, drop_last=True, **options)


def steps_a_second(batches, step, device, seconds):
    with contextlib.closing(endless(batches)) as stream:
        for length in (seconds / 4, seconds):  # the first is to warm up
            began, count = time.perf_counter(), 0
            while not count or time.perf_counter() < began + length:
                step(next(stream))
                count += 1
            finish(device)
        return count / (time.perf_counter() - began)


def gpu_seconds(step, batch):
    """Of one step that was queued while the GPU was held up, and so never waits for the host."""
    times = []
    for _ in range(5):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(100_000_000)  # noqa: SLF001
        start.record()
        step(batch)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000)
    return statistics.median(times)


def data(device):
    name = torch.cuda.get_device_name() if device.type == "cuda" else "No GPU"
    print(f"{name}, torch {torch.__version__}, {thread_budget()} threads")
    with ProcessPoolExecutor() as pool:
        list(pool.map(files_of, [case.removesuffix("_crop") for case in CASES]))


def train(records, step, device, seconds):
    resident = list(itertools.islice(tf2torch.Loader(records, device=device), 8))
    step(resident[0])
    busy = gpu_seconds(step, resident[0]) if device.type == "cuda" else 0
    workers = max(1, thread_budget() - 2)

    def stock():
        loader = DataLoader(records, None, num_workers=workers, pin_memory=device.type == "cuda")
        for batch in endless(loader):
            yield {key: value.to(device, non_blocking=True) for key, value in batch.items()}

    def rows():
        sources = {
            "resident batches": resident,
            "`Loader`": tf2torch.Loader(records, device=device),
            f"`DataLoader`, {workers} workers": stock(),
        }
        rates = []
        for name, source in sources.items():
            rates.append(steps_a_second(source, step, device, seconds))
            yield (
                name,
                f"{rates[-1]:,.1f}",
                f"{rates[-1] / rates[0]:.0%}",
                f"{rates[-1] * busy:.0%}",
            )

    print_table(["Fed by", "Steps/s", f"Of resident (goal {GOAL:.0%})", "GPU busy"], rows())
    if device.type == "cuda":
        print(f"\nThe GPU held {torch.cuda.max_memory_reserved() >> 20:,} MiB.")


def click_model(device):
    train(shuffled("clicks", batch_size=4096), models.click_model(device), device, 4)


def resnet(device):
    size = 256 if device.type == "cuda" else 8
    train(shuffled("jpeg_crop", batch_size=size), models.resnet(device), device, 4)


def threads(device):
    """Records a second that reach the device."""

    def rate(case, count):
        loader = tf2torch.Loader(shuffled(case, threads=count), device=device)
        size = WORKLOADS[case.removesuffix("_crop")].batch
        return f"{size * steps_a_second(loader, id, device, 0.8):,.0f}"

    rows = ([case, *(rate(case, count) for count in THREADS)] for case in CASES)
    print_table(["Threads", *THREADS], rows)
    if device.type == "cuda" and hasattr(torch.cuda, "host_memory_stats"):  # from torch 2.7
        pinned = torch.cuda.host_memory_stats()["allocated_bytes.peak"]
        print(f"\nAll of that pinned {pinned >> 20} MiB.")


def copies(device):
    pageable = torch.ones(64 << 20, dtype=torch.uint8)
    pinned = pageable.pin_memory() if device.type == "cuda" else pageable
    target = pageable.to(device, copy=True)
    loops = {
        "the link: `copy_` from pinned memory": ([pinned], lambda batch: target.copy_(batch)),
        "`.to` from pageable memory": ([pageable], lambda batch: batch.to(device)),
        "`Loader` from pinned memory": (tf2torch.Loader([pinned] * 100, device=device), id),
        "`Loader` from pageable memory": (tf2torch.Loader([pageable] * 100, device=device), id),
    }
    rows = (
        [name, f"{pageable.nbytes / 1e9 * steps_a_second(*loop, device, 1):.1f}"]
        for name, loop in loops.items()
    )
    print_table(["Batches of 64 MiB", "GB/s"], rows)
