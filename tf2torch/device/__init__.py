"""Choosing a device, pinned memory and the copy. Knows no dataset."""
