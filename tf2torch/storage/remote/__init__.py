"""Listing and reading URLs. Importing this imports asyncio, which is slow."""

from tf2torch.storage.remote.client import Remote

__all__ = ["Remote"]
