"""Tells the data in a folder from the files that only lie beside it."""

import fnmatch
import functools
import os
import re
from collections.abc import Iterator, Sequence

from tf2torch.formats.sniff import sniff
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile, NoFile
from tf2torch.storage.paths import base_name, is_url, split_query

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


# Where Spark, Hadoop, S3A and Beam keep the output of attempts, and any hidden folder.
_WORK_FOLDER = re.compile(r"_temporary|__magic.*|beam-temp-.*|\.[^.].*")


def is_in_work_folder(folder: str, pattern: str) -> bool:
    """Whether a wildcard led there. What the pattern spells out, or begins to, is meant."""
    spelled = [part for part in pattern.split("/") if part[:1] not in "*?["]
    return any(
        _WORK_FOLDER.fullmatch(name)
        and not any(name == part or fnmatch.fnmatchcase(name, part) for part in spelled)
        for name in split_query(folder)[0].split("/")
    )


def second_names(paths: Sequence[str]) -> set[str]:
    """Those of `paths` that lead through a link to another of them.

    Two links to one file elsewhere both count, as git-annex and Hugging Face's cache store equal
    files so, and a copy of the folder must give the same records.
    """
    if len(paths) < 2 or is_url(paths[0]):
        return set()
    real_folders = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, paths))}
    by_entry: dict[str, list[str]] = {}
    for path in paths:
        folder, name = os.path.split(path)
        by_entry.setdefault(os.path.join(real_folders[folder], name), []).append(path)
    second: set[str] = set()
    for entry, names in by_entry.items():
        if any(target in by_entry for target in _targets(entry)):
            second.update(names)
        elif len(names) > 1:
            second.update(sorted(names, key=_count_links)[1:])
    return second


def _targets(path: str) -> Iterator[str]:
    """Each step of a chain of links, if `path` is one."""
    while os.path.islink(path) and os.path.exists(path):
        folder, name = os.path.split(os.path.join(os.path.dirname(path), os.readlink(path)))
        yield (path := os.path.join(os.path.realpath(folder), name))


def _count_links(path: str) -> int:
    parent = os.path.dirname(path)
    return 0 if parent == path else os.path.islink(path) + _count_links(parent)
