"""The exceptions."""

import ast
import importlib
import re
from types import ModuleType
from typing import NamedTuple

_REPORTED = re.compile(
    r"^tf2torch\.errors\.\w+: (?:(.+?), record (\d+)(?: \(byte (\d+)\))?: )?(.*)", re.M
)
_FEATURE = re.compile(r"""(?:^|: )feature ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


class Place(NamedTuple):
    """Where a record is. Every message about one record starts with this."""

    path: str
    record: int
    offset: int  # negative where the format does not tell

    def __str__(self) -> str:
        byte = f" (byte {self.offset})" if self.offset >= 0 else ""
        return f"{self.path}, record {self.record}{byte}"


class Tf2TorchError(Exception):
    """The base of tf2torch's errors.

    `path`, `record`, `offset` and `feature` say where the trouble is, or are None. `cause` says
    what is wrong, and `advice` what to do about it.
    """

    def __init__(
        self,
        message: str = "",
        advice: str = "",
        *,
        place: Place | None = None,
        feature: str | None = None,
    ) -> None:
        super().__init__(" ".join(filter(None, [place and f"{place}:", message, advice])))
        # A stock DataLoader keeps only the text of a worker's exception, and calls us with that.
        if message.startswith("Caught ") and (reports := _REPORTED.findall(message)):
            path, record, offset, message = reports[-1]
            place = Place(path, int(record), int(offset or -1)) if path else None
            named = _FEATURE.search(message)
            feature = ast.literal_eval(named[1]) if named else None
        self.path = place.path if place else None
        self.record = place.record if place else None
        self.offset = place.offset if place and place.offset >= 0 else None
        self.feature, self.cause, self.advice = feature, message, advice


class CorruptRecordError(Tf2TorchError):
    """A file is damaged, cut short, no TFRecord file, or changed while it was being read."""


class SchemaError(Tf2TorchError):
    """A sound record does not hold what the features say."""


class WorkerSafetyError(Tf2TorchError):
    """Something would crash or hang a worker process, or hand the GPU to the wrong owner."""


SKIP_ADVICE = "Restore the file, or pass on_error='skip' to read around the damage."
SHARDED_PIPELINE = "TFDataset(lambda shard: make_pipeline().shard(shard.count, shard.index))"


def missing_extra(module: str, extra: str) -> ImportError:
    return ImportError(f"This needs {module}. Install it with: pip install 'tf2torch[{extra}]'")


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not module.startswith(error.name or ""):
            raise
        raise missing_extra(module, extra) from error
