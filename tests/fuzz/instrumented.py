"""The native modules as `make fuzz` builds them: with ASan, UBSan and coverage."""

import importlib.util
import os
import sys
from pathlib import Path


def load(name):
    """The package then imports this one, in place of the one that is installed."""
    (path,) = Path(os.environ["FUZZED_MODULES"]).glob(f"{name}.*.so")
    spec = importlib.util.spec_from_file_location(f"tf2torch.native.{name}", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
