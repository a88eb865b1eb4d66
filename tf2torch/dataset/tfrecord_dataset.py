"""`TFRecordDataset`."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tf2torch.dataset.base import BaseDataset
from tf2torch.dataset.engine import TaskSource
from tf2torch.dataset.options import Options
from tf2torch.dataset.parse import Parser
from tf2torch.dataset.pipeline import Pipeline
from tf2torch.dataset.unindexed import Unindexed
from tf2torch.dataset.units.records import RecordAssembler, RecordUnits
from tf2torch.dataset.units.windows import WindowAssembler, WindowUnits
from tf2torch.dataset.view import RecordView
from tf2torch.files.find import Paths, find_files
from tf2torch.files.location import DataFile
from tf2torch.files.sample import sample_records
from tf2torch.files.storage import Storage
from tf2torch.files.store import Piece, TFRecordStore
from tf2torch.runtime.arguments import flag, integer, megabytes, optional_integer
from tf2torch.runtime.callables import Portable
from tf2torch.runtime.lazy import lazy
from tf2torch.runtime.ranks import Ranks
from tf2torch.schema.infer import Features, resolve_features
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import Spec
from tf2torch.tf.transform import TracedTransform


class KnownFiles(NamedTuple):
    """In place of `paths`, from a caller whose metadata describes the files."""

    files: Sequence[DataFile]
    counts: Sequence[int] | None = None
    pieces: Sequence[Piece] | None = None
    timestep_keys: list[str] | None = None


class ParsedDataset(BaseDataset):
    """Any dataset that is made from records."""

    def __init__(self, source: TaskSource[Any]) -> None:
        super().__init__(source)
        self._source = source

    @property
    def batch_size(self) -> int | None:
        return self._source.options.batch_size

    @property
    def features(self) -> dict[str, Spec] | type[bytes]:
        """The spec of each feature, which another dataset accepts as `features`."""
        specs = self._source.schema.specs
        return bytes if specs is None else dict(specs)

    @lazy
    def records(self) -> RecordView:
        """A map-style `Dataset` of the same data, for samplers and `random_split`."""
        if not isinstance(self._source, Pipeline):
            raise TypeError("records needs record counts. Create the dataset with index=True.")
        return RecordView(self._source, self.__tf2torch__)

    def state_dict(self) -> dict[str, Any]:
        """The position of the latest iteration, for torchdata's `StatefulDataLoader`."""
        return self.__tf2torch__.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration, and only that one, continue from `state`."""
        self.__tf2torch__.load_state_dict(state)


class TFRecordDataset(ParsedDataset):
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
        storage = Storage(
            storage_options, 0 if cache_mb is None else megabytes("cache_mb", cache_mb)
        )

        known = paths if isinstance(paths, KnownFiles) else KnownFiles(find_files(paths, storage))
        if features is bytes:
            schema = Schema(None)
        else:
            sample = functools.partial(sample_records, known.files, storage, skip)
            schema = Schema(resolve_features(features, sample), not isinstance(features, Mapping))
        parser = Parser(known.files, schema, skip, options.seed)
        parser.report_unexpected = features is None
        self._known, self._parser = known, parser
        self._units: RecordUnits | None = None
        if index:
            store = TFRecordStore(
                known.files, storage, skip, options.threads, known.counts, known.pieces
            )
            self._units = RecordUnits(store, buffer)
            super().__init__(Pipeline(store, self._units, RecordAssembler(parser), options))
        elif known.pieces is None:
            super().__init__(Unindexed(parser, storage, buffer, options))
        else:
            raise ValueError("index=False reads whole files, so it cannot read a slice of a split")

    def windows(
        self, size: int, *, stride: int = 1, pad: bool = False, keys: Iterable[str] | None = None
    ) -> ParsedDataset:
        """A dataset of `size` consecutive steps of a record at a time, as [B, size, ...].

        Windows start at 0, `stride`, and so on. `pad=True` keeps those that run past the
        record's end, fills them with zeros, and adds a boolean "mask". `keys` names the per-step
        features; TFDS and `FeatureList` specs imply it. Other features are repeated for each
        window, and this dataset's transforms run on the result. Steps are counted in one scan,
        which is cached.
        """
        if self._units is None:
            raise ValueError("windows need record counts. Create the dataset with index=True.")
        shape = integer("size", size, 1), integer("stride", stride, 1), flag("pad", pad)
        keys = self._known.timestep_keys if keys is None else keys
        units = WindowUnits(self._units, self._parser, shape, keys)
        assemble = WindowAssembler(self._parser, units)
        return ParsedDataset(Pipeline(self._units.store, units, assemble, self._source.options))

    def __repr__(self) -> str:
        first, *others = self._known.files
        more = f" and {len(others)} more" if others else ""
        return f"TFRecordDataset({first.name!r}{more}, batch_size={self.batch_size})"
