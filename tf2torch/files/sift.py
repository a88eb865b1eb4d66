"""Tells the data in a folder from the files that only lie beside it."""

import functools
import re
from collections.abc import Sequence

from tf2torch.files.location import DataFile, NoFile
from tf2torch.files.paths import base_name
from tf2torch.files.sniff import sniff
from tf2torch.files.storage import Storage

Candidate = DataFile | NoFile

_SIDECAR = re.compile(
    r"""\..* | _(SUCCESS|metadata|common_metadata|committed_.*|started_.*|temporary)
      | (README|LICEN[CS]E|NOTICE|Thumbs\.db|desktop\.ini) | .*(_stats\.pb|_\$folder\$)
      | .*\.(crc|json|idx|index|tfindex|spec|pbtxt|txt|md|ya?ml|md5|sha256|log|py|html)
      | schema\.(pb|proto)""",
    re.VERBOSE,
)
_SHARD_NAME = re.compile(r"record|-of-", re.IGNORECASE)


def is_sidecar(file: Candidate) -> bool:
    """Known by name alone, as some of these are TFRecord files themselves."""
    return _SIDECAR.fullmatch(base_name(file.path)) is not None


def foreign_files(files: Sequence[Candidate], storage: Storage) -> list[Candidate]:
    """Those that hold no records and are not named like the shards.

    Content alone cannot decide: a shard too damaged to recognise must not be passed over.
    """
    families: dict[str, list[Candidate]] = {}
    for file in files:
        families.setdefault(_family(file), []).append(file)

    @functools.cache
    def content(file: Candidate) -> str:
        return sniff(file, storage) if isinstance(file, DataFile) else "foreign"

    foreign = []
    for family in families.values():
        doubtful = [file for file in family if not _SHARD_NAME.search(base_name(file.path))]
        if doubtful and all(content(file) in ("foreign", "empty") for file in family):
            # An empty file is a sound one, and saved states count it.
            foreign += [file for file in doubtful if content(file) == "foreign"]
    return foreign


def are_named_alike(files: Sequence[Candidate]) -> bool:
    """If so, either none of them is foreign or none is data."""
    return len(set(map(_family, files))) == 1


def _family(file: Candidate) -> str:
    """The extension or, if there is none, the name; in either case without digits."""
    name = re.sub(r"\d", "", base_name(file.path)).lower()
    return name[name.rindex(".") :] if "." in name else name
