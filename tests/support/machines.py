"""Runs the robot example on two torchrun "machines", each with a cache of its own."""

import io
import json
import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import PIL.Image

from tests.support.helpers import ROOT, free_port
from tests.support.server import Server

JOB = ROOT / "tests/ranks/jobs/robots.py"


def write_robots(folder, episodes, shards, side):
    """With noise for frames, so that they have a real size."""
    robots, rng = runpy.run_path(str(ROOT / "examples/robot_mixture.py")), np.random.default_rng(0)

    def noise(shade, side):
        pixels = rng.integers(256, size=(side, side, 3), dtype=np.uint8)
        PIL.Image.fromarray(pixels).save(encoded := io.BytesIO(), "PNG", compress_level=0)
        return encoded.getvalue()

    robots["write_rlds"].__globals__["grey_png"] = noise
    for seed, name in enumerate(["arm", "hand"]):
        made = list(robots["make_episodes"](seed, 1.0, episodes))
        robots["write_rlds"](folder / name, robots[name.upper()], side, made, shards)
    return sum(path.stat().st_size for path in folder.glob("*/*.tfrecord*"))


def start(folder, server, ranks, *arguments):
    """The bytes served until all ranks were ready to train, and the machines' exit codes."""
    server.sent, port = 0, free_port()
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    launcher += [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    machines = [
        subprocess.Popen(
            [*launcher, f"--node-rank={number}", JOB, server.url, folder, *map(str, arguments)],
            env={**os.environ, "TF2TORCH_CACHE": str(folder / f"cache-{number}")},
            stderr=subprocess.PIPE,
            text=True,
        )
        for number in range(2)
    ]
    errors = [machine.communicate(timeout=200)[1] for machine in machines]
    assert "/ready" in server.sent_before, errors
    return server.sent_before.pop("/ready"), [machine.returncode for machine in machines]


def cold_killed_and_restarted(folder, episodes, shards, side, ranks, also_saved=False):
    """Each start's bytes as a share of the data, and the steps that rank 0 took over all starts."""
    size = write_robots(folder / "data", episodes, shards, side)
    with Server(folder / "data") as server:
        cold, codes = start(folder, server, ranks, "--kill-at=7")
        assert all(codes)
        again, codes = start(folder, server, ranks)
        assert not any(codes)
        steps = json.loads((folder / "checkpoint").read_text())["steps"]
        shares = {"cold": cold / size, "again": again / size}
        if also_saved:
            robots = runpy.run_path(str(ROOT / "examples/robot_mixture.py"))
            robots["mixture"](folder / "data").save_measurements()
            for path in [*folder.glob("cache-*")]:
                shutil.rmtree(path)
            (folder / "checkpoint").unlink()
            shares["new machines"] = start(folder, server, ranks)[0] / size
    return size, shares, steps
