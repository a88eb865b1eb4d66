"""Which device batches go to."""

import os
from typing import Any

import torch

DeviceLike = torch.device | str | int | None


def _accelerator() -> str | None:
    if torch.cuda.is_available():
        return "cuda"
    found = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    return found.type if found else None


def device_module(device: torch.device) -> Any:
    return getattr(torch, device.type, None)


def as_device(device: DeviceLike) -> torch.device | None:
    try:
        return None if device is None else torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"device={device!r} names no device: {error}") from None


def choose_device(device: torch.device | None) -> torch.device:
    """Has an index wherever the device's type has several, so that any thread can use it."""
    automatic = device is None
    if device is None:
        device = torch.device(_accelerator() or "cpu")
    module = device_module(device)
    if device.type != "cpu" and module and not module.is_available():
        raise ValueError(
            f"device is {device}, but this torch finds none. Use device=None or 'cpu'."
        )
    if device.type == "cpu" or device.index is not None or not hasattr(module, "current_device"):
        return device
    index, local_rank = module.current_device(), os.environ.get("LOCAL_RANK", "")
    is_ours = local_rank.isdigit() and int(local_rank) < module.device_count()
    if automatic and index == 0 and is_ours:
        index = int(local_rank)
    return torch.device(device.type, index)
