"""Timing, and running a measurement in a process of its own."""

import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import time


def peak_memory_mb():
    try:  # ru_maxrss carries over from the parent process
        with open("/proc/self/status", encoding="ascii") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def rate_of(epoch):
    """`epoch()` returns how many records it read."""
    start = time.perf_counter()
    count = epoch()
    return count / (time.perf_counter() - start)


def median_rate(epoch, seconds=2.0, least=3):
    epoch()
    rates, start = [], time.perf_counter()
    while len(rates) < least or time.perf_counter() - start < seconds:
        rates.append(rate_of(epoch))
    return statistics.median(rates)


def count_rows(batches):
    """Takes each batch, and drops it as a training loop would."""
    return sum(len(next(iter(batch.values()))) for batch in batches)


def spell(batches, seconds=0.6):
    """In place of an epoch: reads on from an endless iterator for a while.

    Ending a tf.data iterator waits up to seconds for its autotuner, which is no part of its rate.
    """

    def read():
        count, stop = 0, time.perf_counter() + seconds
        while time.perf_counter() < stop:
            count += count_rows([next(batches)])
        return count

    return read


def in_process(function, *arguments):
    """Calls "module.function" of this package in a fresh Python, and returns its result."""
    module, name = function.rsplit(".", 1)
    code = (
        f"import json, multiprocessing, os, sys; from benchmarks.{module} import {name}; "
        f"print(json.dumps({name}(*json.loads(sys.argv[1]))), flush=True); "
        "[p.kill() for p in multiprocessing.active_children()]; os._exit(0)"
    )
    quiet = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", code, json.dumps(arguments)],
        capture_output=True,
        text=True,
        env=quiet,
    )
    if done.returncode:
        raise RuntimeError(f"{function}{arguments} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def print_table(headings, rows):
    for cells in itertools.chain([headings, ["---"] * len(headings)], rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def ratio_of(one, other, rounds=5):
    """The median rates of two epochs run turn about, and the median of their ratios."""
    one(), other()
    pairs = [(rate_of(one), rate_of(other)) for _ in range(rounds)]
    return [
        *map(statistics.median, zip(*pairs, strict=True)),
        statistics.median(a / b for a, b in pairs),
    ]
