"""The exceptions."""

import ast
import importlib
import re
from types import ModuleType

_PLACE = re.compile(
    r"^(?:tf2torch\.[\w.]+: )?(?P<path>.+?), record (?P<record>\d+) \(byte (?P<offset>\d+)\): ",
    re.MULTILINE,
)
_FEATURE = re.compile(r"""(?:^|: )feature ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


class Tf2TorchError(Exception):
    """The base of tf2torch's errors.

    `path`, `record`, `offset` and `feature` say where the trouble is, or are None.
    """

    # The place is read back from the message, which is all that a DataLoader keeps of a
    # worker's exception.
    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        place = _PLACE.search(message)
        feature = _FEATURE.search(message)
        self.path: str | None = place["path"] if place else None
        self.record: int | None = int(place["record"]) if place else None
        self.offset: int | None = int(place["offset"]) if place else None
        self.feature: str | None = ast.literal_eval(feature[1]) if feature else None


class CorruptRecordError(Tf2TorchError):
    """A file is damaged, cut short, no TFRecord file, or changed while it was being read."""


class SchemaError(Tf2TorchError):
    """A sound record does not hold what the features say."""


class WorkerSafetyError(Tf2TorchError):
    """Something would crash or hang a worker process, or hand the GPU to the wrong owner."""


SKIP_ADVICE = "Restore the file, or pass on_error='skip' to read around the damage."


def place(path: str, record: int, offset: int) -> str:
    """How every message about one record starts."""
    return f"{path}, record {record} (byte {offset})"


def missing_extra(module: str, extra: str) -> ImportError:
    return ImportError(f"This needs {module}. Install it with: pip install 'tf2torch[{extra}]'")


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not module.startswith(error.name or ""):
            raise
        raise missing_extra(module, extra) from error
