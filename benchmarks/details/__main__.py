"""Runs each measurement in a process of its own: python -m benchmarks.details [NAME ...]"""

import sys

from benchmarks.details import (
    cluster,
    dataloader,
    drawing,
    entry_points,
    host,
    memory,
    scale,
    shaping,
    side_effects,
    speed,
    writing,
)
from benchmarks.measure import in_process
from benchmarks.workloads import WORKLOADS, files_of

MODULES = [speed, host, scale, memory, cluster, shaping, drawing, writing]
MODULES += [side_effects, entry_points, dataloader]
MEASUREMENTS = {f.__name__: f for module in MODULES for f in module.MEASUREMENTS}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(MEASUREMENTS):
        sys.exit(f"There is no {unknown.pop()}. Choose from: {', '.join(MEASUREMENTS)}")
    for workload in WORKLOADS:
        files_of(workload)
    for name in sys.argv[1:] or MEASUREMENTS:
        measurement = MEASUREMENTS[name]
        result = in_process(f"{measurement.__module__.removeprefix('benchmarks.')}.{name}")
        print(f"{name}: {measurement.__doc__}\n    {result}", flush=True)
