"""`tf2torch verify`."""

import contextlib
import itertools
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer

from tf2torch.cli.common import (
    DAMAGED,
    Data,
    JsonOption,
    PathsArgument,
    StorageOption,
    open_data,
    print_json,
    progress_bar,
    say,
)
from tf2torch.files.compression import detect
from tf2torch.files.location import DataFile
from tf2torch.files.paths import base_name
from tf2torch.files.stream import Gap, RecordStream
from tf2torch.native import HEADER_SIZE
from tf2torch.runtime.ahead import map_ahead
from tf2torch.writer import TFRecordWriter

Result = tuple[int, list[Gap]]


def verify(
    paths: PathsArgument,
    salvage: Annotated[
        str | None,
        typer.Option(
            metavar="OUT",
            help="Copy the good records to this new file or, if it is a folder or ends in /, "
            "to files of the same names in it.",
        ),
    ] = None,
    as_json: JsonOption = False,
    storage_options: StorageOption = None,
) -> None:
    """Check every checksum, and list all damage."""
    data = open_data(paths, storage_options)
    per_file = salvage is not None and (salvage.endswith("/") or os.path.isdir(salvage))
    targets = {
        file: os.path.join(salvage, base_name(file.path))
        for file in data.files
        if salvage and per_file
    }
    if len(set(targets.values())) < len(targets):
        raise ValueError("Several files have the same name. Salvage each folder separately.")
    for target in targets.values() if per_file else filter(None, [salvage]):
        if os.path.lexists(target):
            raise FileExistsError(f"{target} exists, and --salvage overwrites nothing")

    total = sum(file.size for file in data.files)
    with progress_bar("Verifying", total) as advance, contextlib.ExitStack() as stack:
        shared = None
        if salvage and not per_file:
            shared = stack.enter_context(_writer(salvage, data.files[0], data))

        def check(file: DataFile) -> Result:
            if not per_file:
                return _check(file, data, shared, advance)
            with _writer(targets[file], file, data) as writer:
                return _check(file, data, writer, advance)

        results = list(map_ahead(check, data.files, 1 if shared else data.threads))

    good = sum(count for count, _ in results)
    damage = [
        (file, gap) for file, (_, gaps) in zip(data.files, results, strict=True) for gap in gaps
    ]
    damage += _miscounts(data, results)
    if as_json:
        listed: list[Any] = [{"file": file.name, **gap._asdict()} for file, gap in damage]
        print_json(
            {"files": len(results), "good_records": good, "damage": listed, "salvaged_to": salvage}
        )
    else:
        for file, gap in damage:
            say(gap.describe(file), "red")
        verdict = f"damage in {len(damage)} place(s)" if damage else "no damage"
        say(f"{good:,} good records in {len(results):,} file(s); {verdict}.", "bold")
        if salvage:
            say(f"The good records are in {salvage}")
    raise typer.Exit(DAMAGED if damage else 0)


def _writer(target: str, like: DataFile, data: Data) -> TFRecordWriter:
    compression = detect(data.storage.read(like, 0, HEADER_SIZE))
    return TFRecordWriter(target, compression=None if compression == "none" else compression)


def _check(
    file: DataFile, data: Data, writer: TFRecordWriter | None, advance: Callable[[float], None]
) -> Result:
    good, gaps, shown = 0, [], 0
    stream = RecordStream(file, data.storage)
    for part in stream:
        if isinstance(part, Gap):
            gaps.append(part)
            continue
        codes = part.damage()
        good += codes.count(0)
        if codes.count(0) < len(codes):
            gaps += [part.gap_at(row, code) for row, code in enumerate(codes) if code]
        if writer:
            for payload in itertools.compress(part.payloads(), (not code for code in codes)):
                writer.write(payload)
        if stream.compression == "none":
            advance(part.offset - shown)
            shown = part.offset
    advance(file.size - shown)
    return good, gaps


def _miscounts(data: Data, results: list[Result]) -> list[tuple[DataFile, Gap]]:
    """A shard cut exactly between records is sound, and only its metadata can tell."""
    splits = data.tfds.splits.values() if data.tfds else ()
    declared = {path: n for s in splits for path, n in zip(s.paths, s.counts or (), strict=False)}
    wrong = []
    for file, (good, gaps) in zip(data.files, results, strict=True):
        if not gaps and (count := declared.get(file.path, good)) != good:
            reason = f"dataset_info.json gives this shard {count} records"
            wrong.append((file, Gap(good, file.size, reason)))
    return wrong
