"""Runs a script as one rank, and fails if it leaves a thread that could abort Python's exit.

Such an abort is rare, so the thread is looked for instead.
"""

import contextlib
import runpy
import sys
import time
from pathlib import Path


def threads():
    names = []
    for path in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # it has just ended
            names.append(path.read_text().strip())
    return [name for name in names if name.startswith(("pt_gloo", "tf2torch"))]


if __name__ == "__main__":
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    deadline = time.monotonic() + 5  # a joined thread stays listed for a moment
    while left := threads():
        if time.monotonic() > deadline:
            sys.exit(f"Threads outlive the script: {left}")
        time.sleep(0.01)
