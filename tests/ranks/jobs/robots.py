"""One rank of a job that trains on the robot example's mixture, and resumes from a checkpoint."""

import argparse
import contextlib
import json
import os
import runpy
import signal
import urllib.request
from pathlib import Path

import torch
import torch.distributed as dist

import tf2torch

parser = argparse.ArgumentParser()
parser.add_argument("url")
parser.add_argument("folder", type=Path)
parser.add_argument("--kill-at", type=int)
arguments = parser.parse_args()

dist.init_process_group("gloo")
robots = runpy.run_path(str(Path(__file__).parents[3] / "examples/robot_mixture.py"))
loader = tf2torch.Loader(robots["mixture"](arguments.url), device="cpu")
checkpoint, steps = arguments.folder / "checkpoint", []
loader.state_dict()  # which measures the lengths
if checkpoint.exists():
    saved = json.loads(checkpoint.read_text())
    steps = saved["steps"]
    loader.load_state_dict(saved["state"])
dist.barrier()
with contextlib.suppress(OSError):
    urllib.request.urlopen(f"{arguments.url}/ready")
dist.barrier()

weight = torch.zeros(7, requires_grad=True)
for batch in loader:
    (weight - batch["actions"]).square().mean().backward()
    dist.all_reduce(weight.grad)
    weight.data -= 0.1 * weight.grad / dist.get_world_size()
    weight.grad = None
    steps.append(int(batch["frames"].sum()))
    if dist.get_rank() == 0:
        checkpoint.write_text(json.dumps({"state": loader.state_dict(), "steps": steps}))
    dist.barrier()
    if len(steps) == arguments.kill_at:
        os.kill(os.getpid(), signal.SIGKILL)
    if len(steps) == 20:
        break
os._exit(0)
