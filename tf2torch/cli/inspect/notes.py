"""What `inspect` warns of, between the features and the code."""

import contextlib
import shlex
from collections.abc import Iterator
from typing import Any

from tf2torch.cli.inputs import Data
from tf2torch.schema.inference.survey import quoted
from tf2torch.storage.paths import public_name, sibling
from tf2torch.tfds.folder import Folder

_MOST_LISTED, _MOST_FEATURES = 5, 4
_MOST_REMOTE_FOLDERS = 4  # each takes a request


def notes_on(report: dict[str, Any]) -> Iterator[str]:
    is_mixed = report["files_without_examples"] and report["feature_sets"]
    if report["payload"] == "other" or is_mixed:
        yield _other_records(report)
    if len(report["feature_sets"]) > 1 and "tfds" not in report:
        yield _feature_sets(report["feature_sets"])
    if folders := report["shards_of_tfds"]:
        yield _with_list(
            "Shards of a TFDS dataset are among these files. Read as plain files, they lose their "
            "splits, shapes and class names. Inspect the dataset's folder instead:",
            [_command(folder) for folder in folders],
        )
    for extra in report["missing_extras"]:
        yield (
            f"The code below needs the {extra} extra, which is not installed. Install it, and "
            "inspect again to see what those files hold:\n"
            f"  pip install 'tf2torch[{extra}]'"
        )


def _other_records(report: dict[str, Any]) -> str:
    without, sets = report["files_without_examples"], report["feature_sets"]
    if not sets:
        return "The records are not Examples, so they can be read only as bytes."
    if not without:
        first = report["first_other_record"]
        return (
            f"Some records are not Examples, such as record {first['record']} of {first['file']}, "
            "so together they can be read only as bytes."
        )
    which = "holds no Examples:" if len(without) == 1 else "hold no Examples, such as"
    return (
        f"{len(without):,} of the {report['sampled_files']:,} sampled files {which} {without[0]}\n"
        "The others do. To read their features, name only them, as in:\n"
        f"  {_command(sets[0]['files'][0])}"
    )


def _feature_sets(sets: list[dict[str, Any]]) -> str:
    shared = set.intersection(*(set(each["features"]) for each in sets))

    def line(files: list[str], features: list[str]) -> str:
        telling = sorted(features, key=shared.__contains__)[:_MOST_FEATURES]
        names = ", ".join([*map(quoted, telling), *["..."] * (len(features) > _MOST_FEATURES)])
        more = f" and {len(files) - 1:,} more" * (len(files) > 1)
        return f"{files[0]}{more}: {len(features):,} feature(s): {names}"

    return _with_list(
        "The sampled files have different sets of features, so they may be different datasets. "
        "If so, name the files of one:",
        [line(**each) for each in sets],
    )


def _with_list(heading: str, lines: list[str]) -> str:
    more = ["and more, which --json lists"] * (len(lines) > _MOST_LISTED)
    return "\n  ".join([heading, *lines[:_MOST_LISTED], *more])


def _command(path: str) -> str:
    return f"tf2torch inspect {shlex.quote(path)}"


def tfds_folders_of(data: Data) -> list[str]:
    """The folders whose description lists any of the files as a shard."""
    paths = {file.path for file in data.files}
    descriptions = dict.fromkeys(sibling(file.path, "dataset_info.json") for file in data.files)
    is_remote = any(file.remote for file in data.files)
    found = []
    for description in list(descriptions)[: _MOST_REMOTE_FOLDERS if is_remote else None]:
        # Other libraries write a file of this name too, and nobody asked for it to be read.
        with contextlib.suppress(OSError, ValueError):
            if data.storage.file_at(description):
                folder = Folder(sibling(description, ""), data.storage)
                if any(paths.intersection(split.paths) for split in folder.splits.values()):
                    found.append(public_name(folder.path).rstrip("/"))
    return found
