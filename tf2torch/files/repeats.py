"""Finds the matches of a pattern that would give some records a second time."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence

from tf2torch.files.paths import is_url, split_query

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
