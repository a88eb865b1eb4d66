"""libFuzzer target, through atheris: an input is a table, an index, a text index and a data file.

`make fuzz` runs it against a build of the core with ASan, UBSan and coverage, which the scan that
builds indexes runs in.
"""

import contextlib
import inspect
import struct
import sys

import atheris

from tests.fuzz.instrumented import load

_core = load("_core")

from tf2torch.formats.tfrecord import compression, stream  # noqa: E402
from tf2torch.formats.tfrecord.index import index_format, text_index  # noqa: E402
from tf2torch.formats.tfrecord.index.scan import scan_file  # noqa: E402
from tf2torch.storage.access import Storage  # noqa: E402
from tf2torch.storage.data_file import DataFile  # noqa: E402

# Function by function, because an editable install's loader bypasses atheris's import hook.
for module in (compression, index_format, stream, text_index):
    for function in vars(module).values():
        if inspect.isfunction(function) and function.__module__ == module.__name__:
            atheris.instrument_func(function)


class Memory(Storage):
    def __init__(self, data):
        super().__init__()
        self.data, self.file = data, DataFile("memory://data", len(data), "")

    def read(self, file, start, size, keep=True):
        return self.data[start : start + max(0, size)]

    def pieces(self, file, read_ahead=True):
        yield from (self.data[at : at + 61] for at in range(0, file.size, 61))


def read_index(data):
    stored = Memory(data)
    indexes = index_format.read_table(stored.file, stored.read)
    for index in indexes.values():
        if index.sizes is not None:
            index.starts(index_format.read_sizes(index, stored.read))
    return indexes


def one_input(data):
    # The fuzzer could never guess a CRC, so give its table a valid one too.
    table, _, bodies = data.partition(b"\0")
    signed = (
        struct.pack("<8sIIQ", b"TF2TIDX\n", 1, _core.crc32c(table), len(table)) + table + bodies
    )
    for candidate in (data, signed):
        with contextlib.suppress(index_format.BadIndexError):
            read_index(candidate)
    stored = Memory(data)
    with contextlib.suppress(index_format.BadIndexError):
        text_index.read_text_index(stored.file, DataFile("memory://data", 54, ""), stored)
    built = scan_file(stored.file, stored, skip=True)
    assert read_index(index_format.encode({"": built}))[""].count == built.count


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
