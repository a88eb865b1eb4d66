"""`tf2torch inspect`."""

from collections import Counter
from typing import Annotated, Any

import typer

from tf2torch.cli.common import (
    Data,
    JsonOption,
    PathsArgument,
    StorageOption,
    open_data,
    print_json,
    print_table,
    progress_bar,
    say,
    size_text,
)
from tf2torch.cli.profile import Profile, profile_features
from tf2torch.errors import SchemaError
from tf2torch.files.compression import detect
from tf2torch.files.index import Indexer
from tf2torch.files.paths import public_name
from tf2torch.files.sample import sample_records
from tf2torch.native import HEADER_SIZE
from tf2torch.runtime.ahead import map_ahead
from tf2torch.schema.survey import Survey

_LARGEST_COUNTED = 2_000_000_000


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
    samples = list(sample_records(data.files, data.storage, False))
    try:
        survey = Survey(samples)
        survey.require_features()
        profiles: dict[str, Profile] | None = profile_features(survey)
    except SchemaError:
        profiles = None
    report = {
        **_count(data, count),
        "payload": _payload(profiles),
        "sampled": len(samples),
        "features": {key: _describe(profile) for key, profile in (profiles or {}).items()},
        "code": _code(paths, data, profiles),
    }
    if as_json:
        print_json(report)
    else:
        _print(report)


def _count(data: Data, always: bool) -> dict[str, Any]:
    files, indexer = data.files, Indexer(data.storage, skip=False)
    report: dict[str, Any] = {"files": len(files), "bytes": sum(file.size for file in files)}
    indexes = indexer.existing(files)
    missing = [file for file, index in zip(files, indexes, strict=True) if not index]
    splits = (
        {name: s.counts and sum(s.counts) for name, s in data.tfds.splits.items()}
        if data.tfds
        else {}
    )
    declared = bool(splits) and None not in splits.values()
    unread = sum(file.size for file in missing)
    found = [index for index in indexes if index]
    if always or (unread <= _LARGEST_COUNTED and not declared):
        with progress_bar("Counting", unread) as advance:
            for index in map_ahead(indexer.build, missing, data.threads):
                found.append(index)
                advance(index.size)
    if len(found) == len(files):
        report["records"] = sum(index.count for index in found)
        report["compression"] = dict(Counter(index.compression for index in found))
    else:
        report["records"] = sum(filter(None, splits.values())) if declared else None
        heads = map_ahead(lambda file: data.storage.read(file, 0, HEADER_SIZE), files, data.threads)
        report["compression"] = dict(Counter(map(detect, heads)))
    if data.tfds:
        report["tfds"] = {
            "name": data.tfds.name,
            "folder": public_name(data.tfds.path),
            "splits": splits,
        }
    return report


def _payload(profiles: dict[str, Profile] | None) -> str:
    if not profiles:
        return "other" if profiles is None else "none"
    return "SequenceExample" if any(p.seen.is_list for p in profiles.values()) else "Example"


def _describe(profile: Profile) -> dict[str, Any]:
    seen = profile.seen
    return {
        "type": " and ".join(kind.name.lower() for kind in seen.kinds) or "unknown",
        "length": [seen.fewest, seen.most],
        "steps": [seen.fewest_timesteps, seen.most_timesteps] if seen.is_list else None,
        "missing_rate": round(profile.missing_rate, 6),
        "range": profile.range,
        "content": [content for content, _ in profile.contents.most_common()],
    }


def _code(paths: list[str], data: Data, profiles: dict[str, Profile] | None) -> str:
    names = [public_name(path) for path in paths]
    options = ["batch_size=32", "shuffle=True"]
    imports = "import tf2torch"
    if data.tfds:
        split = "train" if "train" in data.tfds.splits else next(iter(data.tfds.splits), "train")
        call = f"from_tfds({names[0]!a}, {split!a}, {', '.join(options)})"
    else:
        arguments = [ascii(names[0] if len(names) == 1 else names)]
        if profiles is None:
            arguments.append("features=bytes")
        elif profiles:
            lines = [
                f"        {key!a}: {profile.spec()},"
                if len(profile.seen.kinds) < 2
                else f"        # {key!a} is stored with several types"
                for key, profile in profiles.items()
            ]
            arguments.append("\n".join(["features={", *lines, "    }"]))
            imports = f"import torch\n{imports}" if "(torch." in arguments[-1] else imports
        call = "TFRecordDataset(\n" + "".join(f"    {a},\n" for a in arguments + options) + ")"
    return f"{imports}\n\ndataset = tf2torch.{call}\nbatch = next(iter(tf2torch.Loader(dataset)))\n"


def _span(pair: list[Any] | None) -> str:
    return "" if pair is None else str(pair[0]) if pair[0] == pair[1] else f"{pair[0]} to {pair[1]}"


def _print(report: dict[str, Any]) -> None:
    records = report["records"]
    counted = "records not counted (add --count)" if records is None else f"{records:,} records"
    compression = ", ".join(f"{name} ({n})" for name, n in report["compression"].items())
    say(f"{report['files']:,} file(s), {size_text(report['bytes'])}, {counted}", "bold")
    say(f"Compression: {compression}")
    if tfds := report.get("tfds"):
        splits = ", ".join(f"{name} ({count})" for name, count in tfds["splits"].items())
        say(f"TFDS dataset {tfds['name']}, with the splits {splits}")
    if report["payload"] == "other":
        say("The records are not Examples, so they can be read only as bytes.")
    elif report["features"]:
        say(f"Features of {report['sampled']:,} sampled {report['payload']}s:\n")
        rows = [
            (
                key,
                feature["type"],
                _span(feature["length"])
                + (f" in {_span(feature['steps'])} steps" if feature["steps"] else ""),
                f"{feature['missing_rate']:.1%}" if feature["missing_rate"] else "",
                _span(feature["range"]),
                ", ".join(feature["content"]),
            )
            for key, feature in report["features"].items()
        ]
        print_table(("feature", "type", "length", "missing", "range", "content"), rows)
    say()
    say(report["code"].rstrip(), "cyan")
