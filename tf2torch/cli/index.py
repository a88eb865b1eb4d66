"""`tf2torch index`."""

import dataclasses
from typing import Annotated

import typer

from tf2torch.cli.inputs import Data, JsonOption, PathsArgument, StorageOption, open_data
from tf2torch.cli.output import complain, print_json, say
from tf2torch.formats.tfrecord.index import index_format
from tf2torch.formats.tfrecord.index.beside import add_entries
from tf2torch.formats.tfrecord.index.index_format import FileIndex
from tf2torch.formats.tfrecord.index.indexer import Indexer
from tf2torch.formats.tfrecord.index.text_index import format_text_index
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.meter import is_first_rank
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name, public_name, sibling


def index(
    paths: PathsArgument,
    dali: Annotated[
        bool, typer.Option("--dali", help="Also write NAME.idx for DALI and the tfrecord package.")
    ] = False,
    lengths: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY",
            help="Also store each record's length in this feature, so that windows, packs and "
            "buckets need no scan. Can be given several times.",
        ),
    ] = None,
    as_json: JsonOption = False,
    storage_options: StorageOption = None,
) -> None:
    """Write tf2torch.index beside the data, so that no machine has to scan it again.

    Under torchrun the ranks divide the files, and the first one writes.
    """
    data = open_data(paths, storage_options)
    if data.is_array_record and dali:
        raise ValueError("--dali is for TFRecord files, and these are ArrayRecord files")
    if data.is_array_record:
        records, written = int(data.store().counts.sum()), []
    else:
        indexes = _indexes(data)
        records = sum(indexes[file].count for file in data.files)
        written = _write_indexes(data, indexes, dali) if is_first_rank() else []
    if lengths:
        from tf2torch.cli.index_lengths import write_lengths  # which imports torch

        written += write_lengths(data, lengths)
    if not is_first_rank():
        return
    if as_json:
        names = list(map(public_name, written))
        print_json({"files": len(data.files), "records": records, "written": names})
    else:
        if data.is_array_record:
            say("ArrayRecord files hold their own index, so they need no tf2torch.index.")
        for path in written:
            say(f"Wrote {public_name(path)}")
        say(f"{records:,} records in {len(data.files):,} file(s).", "bold")


def _indexes(data: Data) -> dict[DataFile, FileIndex]:
    indexer = Indexer(data.storage, skip=False)
    # What is beside a local file may describe an earlier one of the same size and end.
    existing = zip(data.files, indexer.existing(data.files), strict=True)
    found = {file: index for file, index in existing if index and file.remote}
    missing = [file for file in dict.fromkeys(data.files) if file not in found]
    found.update(zip(missing, indexer.build_all(missing, data.threads), strict=True))
    for file, index in found.items():
        if index.gaps:
            raise index.gaps[0].error(file)
    return {file: found[file] for file in data.files}


def _write_indexes(data: Data, indexes: dict[DataFile, FileIndex], dali: bool) -> list[str]:
    """Returns the paths written."""
    indexer, written = Indexer(data.storage, skip=False), []
    folders: dict[str, dict[str, FileIndex]] = {}
    loaded = map_ahead(lambda file: indexer.loaded(file, indexes[file]), indexes, data.threads)
    for file, index in zip(indexes, loaded, strict=True):
        entries = folders.setdefault(sibling(file.path, index_format.NAME), {})
        entries[base_name(file.path)] = dataclasses.replace(index, stamp=file.stamp)
        if dali and index.sizes is None:
            complain("warning", f"{file.name} is compressed, so it has no DALI index")
        elif dali:
            sizes = index_format.read_sizes(index, data.storage.read)
            written.append(sibling(file.path, f"{base_name(file.path)}.idx"))
            data.storage.write(written[-1], format_text_index(index.starts(sizes), sizes))
    for path, entries in folders.items():
        add_entries(path, data.storage, entries)
        written.append(path)
    return written
