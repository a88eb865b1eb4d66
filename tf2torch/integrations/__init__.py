"""Adapters for trainers. Each is imported, with its trainer, when it is first used."""

import importlib
from types import ModuleType

__all__ = ["accelerate", "transformers"]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
