"""Runs every case of every trainer, or those whose names contain an argument."""

import gc
import importlib
import os
import sys
from pathlib import Path

import torch.distributed.nn  # before there is a group for it to keep alive

MODULES = ["in_accelerate", "in_transformers", "in_keras", "in_lightning", "in_the_manual"]


def run_cases():
    for name in MODULES:
        module = importlib.import_module(f"tests.frameworks.jobs.{name}")
        gc.freeze()  # the Trainer collects often, and would walk all that is imported
        for case in [case for case in vars(module) if case.startswith("case_")]:
            if all(part in f"{name}.{case}" for part in sys.argv[1:]):
                print(f"{name}.{case}", flush=True)
                getattr(module, case)()


if __name__ == "__main__":
    sys.modules["tensorflow"] = None  # or Keras would spend seconds importing it
    gc.disable()  # collecting takes a third of the time of the imports
    is_lightnings_child = "NODE_RANK" in os.environ and "RANK" not in os.environ
    if not is_lightnings_child:
        run_cases()
    if "RANK" not in os.environ:
        from tests.frameworks.jobs.in_lightning import under_its_own_launcher

        under_its_own_launcher()
    Path(f"done-{torch.distributed.get_rank()}").touch()
    torch.distributed.barrier()
    gc.unfreeze()
    gc.collect()
    torch.distributed.destroy_process_group()
