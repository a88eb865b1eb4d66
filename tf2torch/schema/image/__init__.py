"""Encoded images. Code outside this folder treats `Image` as any other spec."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    # Old checkpoints can hold a pickled Image under this name. The command must not import torch.
    if name != "Image":
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.spec").Image
