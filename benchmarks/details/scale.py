"""What must stay flat as the data, the run or the cluster grows."""

import tempfile
import time

import numpy as np

import tf2torch
from benchmarks.measure import median_rate, peak_memory_mb, rate_of
from benchmarks.ours import dataset, epoch_of
from benchmarks.workloads import files_of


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
    from tf2torch.order.plan import Plan
    from tf2torch.order.schedule import Batching, Schedule
    from tf2torch.order.sequences import edges_of
    from tf2torch.order.shuffle import Shuffle

    def first_ids(shuffle, history):
        start = time.perf_counter()
        plan = Plan.of_epoch(edges_of(np.full(100_000, 100_000)), shuffle, 0, 0)
        next(Schedule(plan, history, Batching(256, True, False), 777, 1024).lots(1 << 14))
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


def look_ups():
    """Microseconds for one look-up in `records`, among 10 files and among 5,000."""
    found = []
    for count in (10, 5000):
        with tempfile.TemporaryDirectory() as folder:
            for number in range(count):
                with tf2torch.TFRecordWriter(f"{folder}/{number}") as writer:
                    writer.write({"id": number})
            records = tf2torch.TFRecordDataset(folder).records
            rate = median_rate(lambda records=records: len([records[i] for i in range(10)]), 0.5)
            found.append(f"{1e6 / rate:.0f} us")
    return found


MEASUREMENTS = [tenfold, leaks, resume, huge_plan, look_ups]
