"""Finds torch.distributed without importing it."""

import sys
from typing import Any


def started_distributed() -> Any:
    """torch.distributed if it has been started, or else None."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None
