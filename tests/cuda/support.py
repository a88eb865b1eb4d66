"""What the CUDA tests share. They run on a real GPU, and on the stand-in in tests/fake_cuda."""

import collections
import contextlib
import os
from pathlib import Path

import pytest
import torch

STAND_IN_LOG = os.environ.get("FAKE_CUDA_LOG")

needs_cuda = [
    pytest.mark.cuda,
    pytest.mark.skipif(
        not torch.cuda.is_available(), reason="there is no CUDA device; see make test-cuda"
    ),
]
needs_kernels = pytest.mark.skipif(bool(STAND_IN_LOG), reason="the stand-in runs no kernels")
needs_stand_in = pytest.mark.skipif(not STAND_IN_LOG, reason="it needs the stand-in runtime")


def keep_busy():
    """Delays what is queued next by about 10 ms. On the stand-in, all work is late anyway."""
    torch.cuda._sleep(20_000_000)  # noqa: SLF001


@contextlib.contextmanager
def device_calls():
    """Counts the copies and kernels of the block, by name, once it has ended."""
    calls = collections.Counter()
    if STAND_IN_LOG:
        log = Path(STAND_IN_LOG)
        before = log.stat().st_size
        yield calls
        names = (line.split()[1] for line in log.read_text()[before:].splitlines())
        calls.update(name for name in names if name.startswith(("copy", "kernel")))
    else:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            yield calls
            torch.cuda.synchronize()
        calls.update(event.name for event in profile.events() if event.device_type.name == "CUDA")
