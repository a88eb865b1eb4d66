"""`TFRecordDataset`."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tf2torch.dataset.base import FeedDataset, Options
from tf2torch.dataset.feed import Feed, PlannedFeed
from tf2torch.dataset.parse import Parser
from tf2torch.dataset.record_feed import Piece, RecordFeed
from tf2torch.dataset.stream_feed import StreamFeed
from tf2torch.dataset.transforms import Transforms
from tf2torch.dataset.view import RecordView
from tf2torch.dataset.window_feed import WindowFeed
from tf2torch.files.find import Paths, find_files
from tf2torch.files.location import DataFile
from tf2torch.files.sample import sample_records
from tf2torch.files.storage import Storage
from tf2torch.runtime.arguments import flag, integer, megabytes, optional_integer
from tf2torch.runtime.lazy import lazy
from tf2torch.runtime.ranks import Ranks
from tf2torch.schema.infer import Features, resolve_features
from tf2torch.schema.schema import Schema


@dataclass(frozen=True)
class KnownFiles:
    """In place of `paths`, from a caller whose metadata gives the files and their counts."""

    files: Sequence[DataFile]
    counts: Sequence[int] | None
    pieces: Sequence[Piece] | None


class IndexedDataset(FeedDataset):
    @lazy
    def records(self) -> RecordView:
        """A map-style `Dataset` of the same data, for samplers and `random_split`."""
        if not isinstance(self._feed, PlannedFeed):
            raise TypeError("records needs record counts. Create the dataset with index=True.")
        return RecordView(self, self._feed)


class TFRecordDataset(IndexedDataset):
    """Reads TFRecord files as tensors, each record once an epoch over all ranks and workers.

    >>> dataset = TFRecordDataset("data/train-*", batch_size=256, shuffle=True)
    >>> for batch in Loader(dataset):
    ...     batch["label"]

    Args:
        paths: A file, glob, folder, URL or `name@N` shard set, or a list of them.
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
        cache_mb: Keep up to this much remote data in the cache folder.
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
    ) -> None:
        options = Options(
            optional_integer("batch_size", batch_size, 1),
            flag("even", even),
            flag("drop_last", drop_last),
            Ranks(rank, world_size),
            optional_integer("threads", threads, 1),
            Transforms(transform, tf_transform),
        )
        if shuffle not in (True, False, "global", "block"):
            raise ValueError(f"shuffle must be True, False, 'global' or 'block', not {shuffle!r}")
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
        choice = shuffle if isinstance(shuffle, str) else bool(shuffle)
        seed, index, skip = integer("seed", seed), flag("index", index), on_error == "skip"
        buffer = (
            None if shuffle_buffer_mb is None else megabytes("shuffle_buffer_mb", shuffle_buffer_mb)
        )
        storage = Storage(
            storage_options, 0 if cache_mb is None else megabytes("cache_mb", cache_mb)
        )

        known = (
            paths
            if isinstance(paths, KnownFiles)
            else KnownFiles(find_files(paths, storage), None, None)
        )
        if features is bytes:
            schema = Schema(None)
        else:
            sample = functools.partial(sample_records, known.files, storage, skip)
            schema = Schema(resolve_features(features, sample), not isinstance(features, Mapping))
        parser = Parser(known.files, schema, skip, seed)
        parser.report_unexpected = features is None
        feed: Feed
        if index:
            feed = RecordFeed(
                parser, storage, choice, buffer, options.threads, known.counts, known.pieces
            )
        elif known.pieces is None:
            feed = StreamFeed(parser, storage, choice, buffer)
        else:
            raise ValueError("index=False reads whole files, so it cannot read a slice of a split")
        super().__init__(feed, options)
        self._files = known.files
        self._step_keys: list[str] | None = None  # where metadata names them

    def windows(
        self, size: int, *, stride: int = 1, pad: bool = False, keys: Iterable[str] | None = None
    ) -> IndexedDataset:
        """A dataset of `size` consecutive steps of a record at a time, as [B, size, ...].

        Windows start at 0, `stride`, and so on. `pad=True` keeps those that run past the
        record's end, fills them with zeros, and adds a boolean "mask". `keys` names the per-step
        features; TFDS and `FeatureList` specs imply it. Other features are repeated for each
        window, and this dataset's transforms run on the result. Steps are counted in one scan,
        which is cached.
        """
        if not isinstance(self._feed, RecordFeed):
            raise ValueError("windows need record counts. Create the dataset with index=True.")
        shape = integer("size", size, 1), integer("stride", stride, 1), flag("pad", pad)
        return IndexedDataset(
            WindowFeed(self._feed, *shape, self._step_keys if keys is None else keys), self._options
        )

    def __repr__(self) -> str:
        others = f" and {len(self._files) - 1} more" if len(self._files) > 1 else ""
        return f"TFRecordDataset({self._files[0].name!r}{others}, batch_size={self.batch_size})"
