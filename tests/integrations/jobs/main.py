"""Runs the functions of one module here whose names start with a prefix: MODULE PREFIX."""

import gc
import importlib
import os
import sys
from pathlib import Path

import torch.distributed.nn  # before there is a group for it to keep alive

if __name__ == "__main__":
    sys.modules["tensorflow"] = None  # or Keras would spend seconds importing it
    gc.disable()  # collecting takes a third of the time of the imports
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    module = importlib.import_module(f"tests.integrations.jobs.{sys.argv[1]}")
    gc.freeze()  # the Trainer collects often, and would walk all that is imported
    for case in [name for name in vars(module) if name.startswith(sys.argv[2])]:
        print(case, flush=True)
        getattr(module, case)()
        Path(f"done-{os.environ.get('LOCAL_RANK', 0)}").touch()
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        gc.unfreeze()
        gc.collect()
        torch.distributed.destroy_process_group()
