"""`tf2torch inspect`."""

import contextlib
import os
from typing import Annotated, Any

import typer
from rich import filesize

from tf2torch.cli.inputs import Data, JsonOption, PathsArgument, StorageOption, open_data
from tf2torch.cli.inspect import summary
from tf2torch.cli.inspect.code import code_for_files, code_for_tfds
from tf2torch.cli.inspect.count import count_records
from tf2torch.cli.inspect.feature_sets import compare_files
from tf2torch.cli.inspect.listing import print_listing
from tf2torch.cli.inspect.notes import notes_on, tfds_folders_of
from tf2torch.cli.inspect.profile import MOST_RECORDS, Profile, can_read_images, profile_features
from tf2torch.cli.inspect.recordings import can_read
from tf2torch.cli.output import print_json, say
from tf2torch.discovery.patterns import in_braces
from tf2torch.errors import SchemaError
from tf2torch.formats.sample import sample_records
from tf2torch.schema.inference.survey import Survey
from tf2torch.storage.paths import is_url, public_name
from tf2torch.tfds.described import class_names_of, leaves_of
from tf2torch.tfds.folder import Folder

_FEWEST_TRUSTED = 100  # which shows what one record in 30 has, 19 times in 20


def inspect(
    paths: PathsArgument,
    count: Annotated[
        bool,
        typer.Option("--count", help="Count the records even if that means reading over 2 GB."),
    ] = False,
    as_json: JsonOption = False,
    storage_options: StorageOption = None,
) -> None:
    """Describe the files and their features, and print Python that reads them."""
    data = open_data(paths, storage_options)
    samples = sample_records(data.files, data.storage, False)
    first_other = None
    try:
        survey = Survey(samples)
        survey.require_features()
        profiles: dict[str, Profile] | None = profile_features(survey)
    except SchemaError as error:
        survey, profiles = Survey([]), None
        first_other = {"file": error.path, "record": error.record}
    sampled = len(survey.samples) or sum(1 for _ in samples)
    report = {
        **_count(data, count),
        "payload": _payload(profiles),
        "sampled": sampled,
        "features": {key: summary.describe_stored(key, p) for key, p in (profiles or {}).items()},
        "code": _code(paths, data, profiles),
        **compare_files(survey.samples or samples),
        "first_other_record": first_other,
        "shards_of_tfds": [] if data.tfds else tfds_folders_of(data),
        "missing_extras": _missing_extras(data, survey, profiles or {}),
    }
    # A small file may be one of many. Only TFDS says that there is nothing more.
    is_whole = data.tfds and sampled == report["records"]
    report["small_sample"] = sampled < _FEWEST_TRUSTED and not is_whole
    if data.tfds:
        report["tfds"]["features"] = _describe_tfds(data.tfds, survey, profiles or {})
    if as_json:
        print_json(report)
    else:
        _print(report)


def _count(data: Data, always: bool) -> dict[str, Any]:
    records, compression = count_records(data, always)
    report: dict[str, Any] = {
        "files": len(data.files),
        "bytes": sum(file.size for file in data.files),
        "records": records,
        "compression": compression,
    }
    if data.tfds:
        report["tfds"] = {
            "name": data.tfds.name,
            "folder": public_name(data.tfds.path),
            "splits": {name: s.counts and sum(s.counts) for name, s in data.tfds.splits.items()},
        }
    return report


def _payload(profiles: dict[str, Profile] | None) -> str:
    if not profiles:
        return "other" if profiles is None else "none"
    return "SequenceExample" if any(p.seen.is_list for p in profiles.values()) else "Example"


def _describe_tfds(folder: Folder, survey: Survey, profiles: dict[str, Profile]) -> dict[str, Any]:
    leaves = leaves_of(folder, lambda: survey)
    names = class_names_of(folder, leaves)

    def profile_of(key: str) -> Profile | None:
        return profiles.get(key) or profiles.get(f"{key}/ragged_flat_values")

    return {
        x.key: summary.describe_returned(x, profile_of(x.key), names.get(x.key)) for x in leaves
    }


def _code(paths: list[str], data: Data, profiles: dict[str, Profile] | None) -> str:
    names = [public_name(path) for path in paths]
    if data.tfds:
        return code_for_tfds(names[0], data.readable_split() or "train")
    if not data.is_refused:
        return code_for_files(names, profiles)
    others = {path for overlap in data.found.overlaps for path in overlap.others}
    files = [file for file in data.files if file.name not in others]  # copies, and other splits
    is_relative = not (os.path.isabs(names[0]) or is_url(names[0]))
    names = in_braces(os.path.relpath(file.name) if is_relative else file.name for file in files)
    with contextlib.suppress(SchemaError):
        survey = Survey(sample_records(files, data.storage, False))
        survey.require_features()
        profiles = profile_features(survey)
    return code_for_files(names, profiles)


def _missing_extras(data: Data, survey: Survey, profiles: dict[str, Profile]) -> list[str]:
    """Those that the printed code needs."""
    if data.tfds:
        decodes = any(leaf.is_image for leaf in leaves_of(data.tfds, lambda: survey))
        return ["image"] * (decodes and not can_read_images())
    decodes = any(p.is_image and len(p.seen.kinds) == 1 for p in profiles.values())
    media = sorted({profile.medium for profile in profiles.values() if profile.medium})
    return ["image"] * (decodes and not can_read_images()) + [m for m in media if not can_read(m)]


def _print(report: dict[str, Any]) -> None:
    records = report["records"]
    counted = "records not counted (add --count)" if records is None else f"{records:,} records"
    compression = ", ".join(f"{name} ({n})" for name, n in report["compression"].items())
    say(f"{report['files']:,} file(s), {filesize.decimal(report['bytes'])}, {counted}", "bold")
    say(f"Compression: {compression}")
    if tfds := report.get("tfds"):
        splits = ", ".join(f"{name} ({count})" for name, count in tfds["splits"].items())
        say(f"TFDS dataset {tfds['name']}, with the splits {splits}")
    if report["payload"] != "other" and (tfds or report["features"]):
        _print_features(report)
    for note in notes_on(report):
        say(f"\n{note}", "yellow")
    say()
    say(report["code"].rstrip(), "cyan")


def _print_features(report: dict[str, Any]) -> None:
    sampled = report["sampled"]
    if tfds := report.get("tfds"):
        say(f"What from_tfds gives for a record, and what {sampled:,} sampled ones hold:\n")
        rows = [summary.returned_row(*pair) for pair in tfds["features"].items()]
        print_listing(("feature", "dtype", "shape", "values"), rows)
    else:
        say(f"Features of {sampled:,} sampled {report['payload']}s:\n")
        rows = [summary.stored_row(*pair) for pair in report["features"].items()]
        print_listing(("feature", "type", "length", "values"), rows)
    if sampled > MOST_RECORDS:
        say(f"\nThe values are those of {MOST_RECORDS:,} of these records.")
    if report["small_sample"]:
        say(
            f"\nA sample of {sampled} record(s) is too small to trust.\n"
            "Other records may have other features, lengths, sizes and classes.",
            "yellow",
        )
