"""What each thing that we do to the whole process costs, and what it buys."""

import collections
import ctypes
import gc
import os
import subprocess
import tempfile
import time

import numpy as np

from benchmarks.measure import in_process, median_rate
from benchmarks.ours import dataset, epoch_of
from benchmarks.workloads import files_of
from tf2torch import TFRecordDataset


def resident_after_epochs():
    import psutil

    for name in ("tabular", "gzip", "tokens", "jpeg") * 8:
        epoch_of(name, paths=files_of(name)[0], shuffle=True)()
    return round(psutil.Process().memory_info().rss / 2**20)


def trimming():
    """Resident MB after 32 passes, with malloc_trim and with a stub in its place (glibc only)."""
    found = {"trimmed": in_process("details.side_effects.resident_after_epochs")}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LD_PRELOAD"] = stub = f"{folder}/stub.so"
        source = b"int malloc_trim(unsigned long pad) { return 0; }"
        build = ["cc", "-shared", "-xc", "-", "-o", stub]
        subprocess.run(build, input=source, check=True, capture_output=True)
        found["not"] = in_process("details.side_effects.resident_after_epochs")
    return found


def untracked_lists():
    """Time in the garbage collector on string_lists, as a share of an ordinary epoch's time."""
    track = ctypes.pythonapi.PyObject_GC_Track
    track.argtypes = [ctypes.py_object]

    def collecting(tracked):
        """Seconds, during an epoch that holds the last 8 batches."""
        spent, held = [0.0], collections.deque(maxlen=8)

        def clock(phase, _):
            spent[0] += time.perf_counter() * (1 if phase == "stop" else -1)

        gc.callbacks.append(clock)
        for batch in dataset("string_lists"):
            held.append(batch)
            lists = [row for rows in batch.values() if isinstance(rows, list) for row in rows]
            for row in lists if tracked else ():
                track(row)
        gc.callbacks.remove(clock)
        return spent[0]

    epoch = len(dataset("string_lists").records) / median_rate(epoch_of("string_lists"), 0)
    return {
        name: f"{np.median([collecting(tracked) for _ in range(3)]) / epoch:.0%}"
        for name, tracked in [("untracked", False), ("tracked", True)]
    }


def forks():
    """Milliseconds a fork with no dataset alive, and with 1,000."""

    def fork():
        start = time.perf_counter()
        if not (child := os.fork()):
            os._exit(0)
        seconds = time.perf_counter() - start
        os.waitpid(child, 0)
        return 1000 * seconds

    features = dataset("tokens").features
    found = [np.median([fork() for _ in range(21)])]
    alive = [TFRecordDataset(files_of("tokens")[0], features) for _ in range(1000)]
    found.append(np.median([fork() for _ in range(21)]))
    return [f"{ms:.1f} ms with {count}" for ms, count in zip(found, (0, len(alive)), strict=True)]


MEASUREMENTS = [trimming, untracked_lists, forks]
