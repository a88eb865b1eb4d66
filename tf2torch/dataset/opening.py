"""From a `TFRecordDataset`'s checked arguments to the source that reads its files."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tf2torch.discovery.find import Paths, find_files
from tf2torch.engine.assembler import RecordAssembler
from tf2torch.engine.options import Options
from tf2torch.engine.parser import Parser
from tf2torch.engine.sources.pipeline import Pipeline
from tf2torch.engine.sources.task_source import TaskSource
from tf2torch.engine.sources.unindexed import Unindexed
from tf2torch.formats.dispatch import store_type
from tf2torch.formats.sample import sample_records
from tf2torch.formats.store import Piece
from tf2torch.schema.computed import RecordId
from tf2torch.schema.inference.infer import Features, resolve_features
from tf2torch.schema.media.video import Video
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import FeatureList
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile


class KnownFiles(NamedTuple):
    """In place of `paths`, from a caller whose metadata describes the files."""

    files: Sequence[DataFile]
    counts: Sequence[int] | None = None
    pieces: Sequence[Piece] | None = None
    timestep_keys: list[str] | None = None


class Made(NamedTuple):
    """All that a dataset is, but for its position."""

    name: str  # the calls that made it
    source: TaskSource[Any]
    parser: Parser
    records: RecordUnits | None = None  # if it yields whole records that are counted
    timed: Sequence[str] = ()  # the keys that are known to be per-step


def open_files(
    paths: Paths | KnownFiles,
    features: Features,
    options: Options,
    storage: Storage,
    index: bool,
    skip: bool,
    buffer: int | None,
) -> Made:
    """Finds the files and settles the specs. Only a sample is read."""
    known = paths if isinstance(paths, KnownFiles) else KnownFiles(find_files(paths, storage))
    make_store = store_type(known.files, storage)
    if features is bytes:
        schema = Schema(None)
    else:
        sample = functools.partial(sample_records, known.files, storage, skip)
        schema = Schema(resolve_features(features, sample), not isinstance(features, Mapping))
    if not index and known.pieces is not None:
        raise ValueError("index=False reads whole files, so it cannot read a slice of a split")
    if not index and any(isinstance(spec, RecordId) for spec in (schema.specs or {}).values()):
        raise ValueError("RecordId needs record counts. Create the dataset with index=True.")
    listed = known.files, storage, skip, options.threads, known.counts, known.pieces
    store = make_store(*listed) if index else None
    parser = Parser(known.files, store, schema, skip, options.seed)
    parser.report_unexpected = features is None
    first, *others = known.files
    more = f" and {len(others)} more" if others else ""
    shuffled = f", shuffle={options.shuffle!r}" if options.shuffle else ""
    name = f"TFRecordDataset({first.name!r}{more}, batch_size={options.batch_size}{shuffled})"
    records = RecordUnits(store, buffer) if store else None
    source: TaskSource[Any]
    if records:
        source = Pipeline(records.store, records, RecordAssembler(parser), options)
    else:
        source = Unindexed(parser, storage, buffer, options)
    lists = [key for key, spec in (schema.given or {}).items() if isinstance(spec, FeatureList)]
    videos = [key for key, spec in (schema.given or {}).items() if isinstance(spec, Video)]
    timed = [*(lists if known.timestep_keys is None else known.timestep_keys), *videos]
    return Made(name, source, parser, records, timed)
