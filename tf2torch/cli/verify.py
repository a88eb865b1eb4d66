"""`tf2torch verify`."""

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer

from tf2torch.cli.inputs import Data, JsonOption, PathsArgument, StorageOption, open_data
from tf2torch.cli.output import DAMAGED, print_json, say
from tf2torch.cli.undecodable import ImageCheck
from tf2torch.formats.dispatch import stream_of
from tf2torch.formats.tfrecord.compression import detect
from tf2torch.formats.tfrecord.stream import Chunk, Gap
from tf2torch.native import HEADER_SIZE
from tf2torch.ranks.divide import Part, divide
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.meter import Advance, is_first_rank, meter
from tf2torch.runtime.slots import thread_budget
from tf2torch.runtime.threads import thread_pool
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name, normalize, public_name
from tf2torch.writer.tfrecord_writer import TFRecordWriter

# For each of some payloads, what `ImageCheck` says.
CheckImages = Callable[[Iterable[bytes]], Iterable[tuple[int, list[str]]]]


@dataclass
class Result:
    """Of one file."""

    good: int = 0
    images: int = 0
    gaps: list[Gap] = field(default_factory=list)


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
    images: Annotated[
        bool, typer.Option("--images", help="Also decode every image, and list those that fail.")
    ] = False,
    as_json: JsonOption = False,
    storage_options: StorageOption = None,
) -> None:
    """Check every checksum, and list all damage, missing shards and mixed sets.

    Under torchrun the ranks divide the files, unless they salvage, and the first one reports.
    """
    if salvage and not is_first_rank():
        return
    data = open_data(paths, storage_options, warn=False)
    salvage = salvage if salvage is None else normalize(salvage)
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
    with meter("verifying", total) as advance, contextlib.ExitStack() as stack:
        shared = check_images = None
        if images:  # on threads of their own, so that one large file can use every core
            pool = stack.enter_context(thread_pool(thread_budget()))
            check_images = functools.partial(pool.map, ImageCheck(data))
        if salvage and not per_file:
            shared = stack.enter_context(_writer(salvage, data.files[0], data))

        def check(file: DataFile) -> Result:
            if not per_file:
                return _check(file, data, shared, check_images, advance)
            with _writer(targets[file], file, data) as writer:
                return _check(file, data, writer, check_images, advance)

        if salvage:
            results = list(map_ahead(check, data.files, 1 if shared else data.threads))
        else:
            results = _divided(check, data, images, advance)
    if not is_first_rank():
        return

    checked = zip(data.files, results, strict=True)
    damage = [(file, gap) for file, result in checked for gap in result.gaps]
    damage += _miscounts(data, results)
    report = {
        "files": len(results),
        "good_records": sum(result.good for result in results),
        "images": sum(result.images for result in results) if images else None,
        "damage": [_listed(file, gap) for file, gap in damage],
        "missing_shards": [public_name(path) for each in data.found.missing for path in each.paths],
        "mixed_sets": [each.examples for each in data.repeating],
        "salvaged_to": salvage,
    }
    problems = [gap.describe(file) for file, gap in damage]
    problems += map(str, [*data.found.missing, *data.repeating])
    if as_json:
        print_json(report)
    else:
        for problem in problems:
            say(problem, "red")
        _print_verdict(report, data, sum(not gap.is_damage for _, gap in damage))
    raise typer.Exit(DAMAGED if problems else 0)


def _divided(
    check: Callable[[DataFile], Result], data: Data, images: bool, advance: Advance
) -> list[Result]:
    results: dict[DataFile, Result] = {}

    def part_of(file: DataFile) -> Part:
        def make() -> bytes:
            results[file] = check(file)
            return json.dumps(vars(results[file])).encode()

        def accept(result: bytes) -> None:
            fields = json.loads(result)
            results[file] = Result(**fields | {"gaps": [Gap(*gap) for gap in fields["gaps"]]})
            advance(file.size)

        return Part(("verify", file.version_in_job, images), make, accept)

    divide(list(map(part_of, dict.fromkeys(data.files))), data.threads)
    return [results[file] for file in data.files]


def _listed(file: DataFile, gap: Gap) -> dict[str, Any]:
    return {"file": file.name, **gap._asdict(), "offset": gap.offset if gap.offset >= 0 else None}


def _print_verdict(report: dict[str, Any], data: Data, other_formats: int) -> None:
    damage = len(report["damage"]) - other_formats
    missing, images = report["missing_shards"], report["images"]
    verdicts = [f"{report['good_records']:,} good records in {report['files']:,} file(s)"]
    if images is not None:
        verdicts.append(f"{images:,} image(s) tried" if images else "no images found")
    verdicts.append(f"damage in {damage} place(s)" if damage else "no damage")
    if other_formats:
        verdicts.append(f"{other_formats:,} file(s) in another format")
    if empty := sum(not file.size for file in data.files):  # legal, but a failed download is too
        verdicts.append(f"{empty:,} file(s) of 0 bytes")
    if missing:
        verdicts.append(f"{len(missing):,} shard(s) missing")
    if report["mixed_sets"]:
        verdicts.append("mixed sets or copies")
    say(f"{'; '.join(verdicts)}.", "bold")
    if salvage := report["salvaged_to"]:
        say(f"The good records are in {salvage}{', as TFRecords' if data.is_array_record else ''}")


def _writer(target: str, like: DataFile, data: Data) -> TFRecordWriter:
    compression = detect(data.storage.read(like, 0, HEADER_SIZE))
    if compression == "none":
        return TFRecordWriter(target)
    return TFRecordWriter(target, compression="zlib" if compression == "zlib" else "gzip")


def _check(
    file: DataFile,
    data: Data,
    writer: TFRecordWriter | None,
    check_images: CheckImages | None,
    advance: Advance,
) -> Result:
    result, shown = Result(), 0
    stream = stream_of(file, data.storage)
    for part in stream:
        if isinstance(part, Gap):
            result.gaps.append(part)
            continue
        codes = part.damage()
        gaps = []
        if codes.count(0) < len(codes):
            gaps = [part.gap_at(row, code) for row, code in enumerate(codes) if code]
        if check_images:
            count, undecodable = _check_images(part, codes, check_images)
            result.images, gaps = result.images + count, sorted(gaps + undecodable)
        bad = {gap.record for gap in gaps}
        result.good += len(codes) - len(bad)
        result.gaps += gaps
        if writer:
            for record, payload in enumerate(part.payloads(), part.first):
                if record not in bad:
                    writer.write(payload)
        advance(stream.bytes_read - shown)
        shown = stream.bytes_read
    advance(file.size - shown)
    return result


def _check_images(chunk: Chunk, codes: bytes, check: CheckImages) -> tuple[int, list[Gap]]:
    """The number of images in the sound records, and a `Gap` for each bad one."""
    rows = [row for row, code in enumerate(codes) if not code]
    payloads = itertools.compress(chunk.payloads(), (not code for code in codes))
    total, gaps = 0, []
    for row, (count, problems) in zip(rows, check(payloads), strict=True):
        total += count
        offset = chunk.offset + int(chunk.starts[row])
        gaps += [Gap(chunk.first + row, offset, problem) for problem in problems]
    return total, gaps


def _miscounts(data: Data, results: list[Result]) -> list[tuple[DataFile, Gap]]:
    """A shard cut exactly between records is sound, and only its metadata can tell."""
    declared, wrong = data.declared_counts(), []
    for file, result in zip(data.files, results, strict=True):
        if not result.gaps and (count := declared.get(file.path, result.good)) != result.good:
            reason = f"dataset_info.json gives this shard {count} records"
            wrong.append((file, Gap(result.good, file.size, reason)))
    return wrong
