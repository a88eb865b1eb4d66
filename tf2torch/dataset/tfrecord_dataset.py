"""`TFRecordDataset`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tf2torch.dataset.engine import TaskSource
from tf2torch.dataset.options import Options
from tf2torch.dataset.parse import Parser
from tf2torch.dataset.pipeline import Pipeline
from tf2torch.dataset.shaping import RecordDataset
from tf2torch.dataset.unindexed import Unindexed
from tf2torch.dataset.units.records import RecordAssembler, RecordUnits
from tf2torch.files.find import Paths, find_files
from tf2torch.files.formats import store_type
from tf2torch.files.location import DataFile
from tf2torch.files.sample import sample_records
from tf2torch.files.storage import Storage
from tf2torch.files.store import Piece
from tf2torch.ranks.resolve import Ranks
from tf2torch.runtime.arguments import flag, integer, megabytes, optional_integer
from tf2torch.runtime.callables import Portable
from tf2torch.schema.computed import RecordId
from tf2torch.schema.infer import Features, resolve_features
from tf2torch.schema.schema import Schema
from tf2torch.tf.transform import TracedTransform


class KnownFiles(NamedTuple):
    """In place of `paths`, from a caller whose metadata describes the files."""

    files: Sequence[DataFile]
    counts: Sequence[int] | None = None
    pieces: Sequence[Piece] | None = None
    timestep_keys: list[str] | None = None


class TFRecordDataset(RecordDataset):
    """Reads TFRecord files as tensors, each record once an epoch over all ranks and workers.

    >>> dataset = TFRecordDataset("data/train-*", batch_size=256, shuffle=True)
    >>> for batch in Loader(dataset):
    ...     batch["label"]

    Args:
        paths: A file, glob, folder, URL or `name@N` shard set, or a list of them. Local
            ArrayRecord files are read too.
        features: None to infer all, a list of names to infer, a dict of specs, or `bytes`
            for serialized records.
        batch_size: None yields one dict a record. A size yields whole batches, much faster.
        shuffle: True is "global" for plain local files and "block" for others.
        seed: With the epoch, decides the order and random crops.
        drop_last: Yield only full batches.
        even: Give every rank the same number of steps.
        transform: Called on each item, on the CPU.
        tf_transform: A TensorFlow function, called on each item before `transform`.
        on_error: "skip" warns of damaged records and undecodable images, and leaves them out.
        index: False starts without counting records, and gives up `len`, equal steps, an
            order that is independent of the workers, and resuming within an epoch.
        threads: For reading and decoding. By default, this process's share of the cores.
        shuffle_buffer_mb: Memory for block shuffling and read-ahead, in each process.
        rank: By default from torch.distributed, then the environment.
        world_size: Likewise. `rank=0, world_size=1` reads everything.
        storage_options: For fsspec.
        cache_mb: Keep up to this much remote and inflated data in the cache folder.
        retry_seconds: How long to wait out a remote store's outage, once reading has begun.
    """

    def __init__(
        self,
        paths: Paths | KnownFiles,
        features: Features = None,
        *,
        batch_size: int | None = None,
        shuffle: bool | Literal["global", "block"] = False,
        seed: int = 0,
        drop_last: bool = False,
        even: bool = True,
        transform: Callable[[Any], Any] | None = None,
        tf_transform: Callable[[Any], Any] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        index: bool = True,
        threads: int | None = None,
        shuffle_buffer_mb: float | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache_mb: float | None = None,
        retry_seconds: float = 300,
    ) -> None:
        if shuffle not in (True, False, "global", "block"):
            raise ValueError(f"shuffle must be True, False, 'global' or 'block', not {shuffle!r}")
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
        batched = batch_size is not None
        options = Options(
            batch_size=optional_integer("batch_size", batch_size, 1),
            shuffle=shuffle if isinstance(shuffle, str) else bool(shuffle),
            seed=integer("seed", seed),
            even=flag("even", even),
            drop_last=flag("drop_last", drop_last),
            ranks=Ranks(rank, world_size),
            threads=optional_integer("threads", threads, 1),
            transform=Portable.optional("transform", transform),
            tf_transform=None if tf_transform is None else TracedTransform(tf_transform, batched),
        )
        index, skip = flag("index", index), on_error == "skip"
        buffer = (
            None if shuffle_buffer_mb is None else megabytes("shuffle_buffer_mb", shuffle_buffer_mb)
        )
        cache_bytes = 0 if cache_mb is None else megabytes("cache_mb", cache_mb)
        storage = Storage(storage_options, cache_bytes, retry_seconds)

        known = paths if isinstance(paths, KnownFiles) else KnownFiles(find_files(paths, storage))
        make_store = store_type(known.files, storage)
        if features is bytes:
            schema = Schema(None)
        else:
            sample = functools.partial(sample_records, known.files, storage, skip)
            schema = Schema(resolve_features(features, sample), not isinstance(features, Mapping))
        store = None
        if index:
            store = make_store(
                known.files, storage, skip, options.threads, known.counts, known.pieces
            )
        elif known.pieces is not None:
            raise ValueError("index=False reads whole files, so it cannot read a slice of a split")
        elif any(isinstance(spec, RecordId) for spec in (schema.specs or {}).values()):
            raise ValueError("RecordId needs record counts. Create the dataset with index=True.")
        parser = Parser(known.files, store, schema, skip, options.seed)
        parser.report_unexpected = features is None
        first, *others = known.files
        more = f" and {len(others)} more" if others else ""
        shuffled = f", shuffle={options.shuffle!r}" if shuffle else ""
        name = f"TFRecordDataset({first.name!r}{more}, batch_size={options.batch_size}{shuffled})"
        records = RecordUnits(store, buffer) if store else None
        source: TaskSource[Any]
        if records:
            source = Pipeline(records.store, records, RecordAssembler(parser), options)
        else:
            source = Unindexed(parser, storage, buffer, options)
        super().__init__(source, name, parser, records, known.timestep_keys)
