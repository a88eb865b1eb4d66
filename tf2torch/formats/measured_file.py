"""A file beside the data that holds one measurement. docs/architecture.md gives the layout."""

import hashlib
import warnings
import zlib
from collections.abc import Sequence

from tf2torch.storage.access import Storage, is_refusal
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import sibling

_MAGIC = b"TF2TMSR\n\x01\x00\x00\x00"  # with the version


def path_beside(file: DataFile, key: str) -> str:
    return sibling(file.path, f"tf2torch.measured-{key}.index")  # which no release takes for data


def _head(files: Sequence[DataFile]) -> bytes:
    """Nothing short of a scan could tell a copy from a file in which a few labels were changed."""
    stamps = [file.stamp.strip('"') for file in files if file.size]
    return _MAGIC + hashlib.sha256(ascii(stamps).encode()).digest()


def write(path: str, files: Sequence[DataFile], storage: Storage, measurement: bytes) -> None:
    storage.write(path, _head(files) + zlib.compress(measurement, 1))


def read(path: str, files: Sequence[DataFile], storage: Storage, insist: bool) -> bytes | None:
    """None if there is no usable file. With `insist`, a look-up without an answer is an error."""
    try:
        file = storage.file_at(path)
    except OSError as error:  # servers refuse a name that they do not know in many ways
        if insist and not is_refusal(error):
            raise
        return None
    if file is None:
        return None
    data, head = storage.read(file, 0, file.size, keep=False), _head(files)
    problem = "the data's modification times or ETags are not those that it was saved for"
    if not data.startswith(_MAGIC):
        problem = "it is of another kind or version"
    elif data.startswith(head):
        try:
            return zlib.decompress(memoryview(data)[len(head) :])
        except zlib.error as error:
            problem = str(error)
    advice = "Write it again with save_measurements()."
    warnings.warn(f"Ignoring {file.name}: {problem}. {advice}", stacklevel=2)
    return None
