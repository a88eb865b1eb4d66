"""Bytes, local and remote; the cache folder; and publishing a file. Knows no record."""
