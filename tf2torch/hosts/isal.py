"""The `isal` package."""

from isal import isal_zlib

# Its only part that inflates into the caller's memory.
GzipReader = vars(isal_zlib)["_GzipReader"]
