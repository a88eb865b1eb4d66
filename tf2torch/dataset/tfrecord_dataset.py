"""`TFRecordDataset`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, NoReturn, TypeVar

from tf2torch.dataset.arrow import record_batches
from tf2torch.dataset.base import BaseDataset
from tf2torch.dataset.opening import KnownFiles, Made, open_files
from tf2torch.dataset.reconfigure import DEFAULTS, buffer_bytes, changed, reconfigured
from tf2torch.dataset.statistics import Statistics
from tf2torch.dataset.view import RecordView
from tf2torch.discovery.find import Paths
from tf2torch.engine.assembler import RecordAssembler
from tf2torch.engine.options import Options
from tf2torch.engine.parser import Parser
from tf2torch.engine.sources.pipeline import Pipeline
from tf2torch.engine.sources.unindexed import Unindexed
from tf2torch.engine.stock.iteration import DatasetProgress
from tf2torch.engine.unit_protocols import Assemble
from tf2torch.ranks.labels import labelled
from tf2torch.runtime.arguments import flag, integer, megabytes
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.inference.infer import Features
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import Spec
from tf2torch.shaping import choosing
from tf2torch.shaping.deriving import refuse_derivations_by_unit, with_derivation
from tf2torch.shaping.keeping import save_measurements
from tf2torch.shaping.mixture import Mixture
from tf2torch.shaping.moments import moments_of
from tf2torch.shaping.units.buckets import BucketAssembler, BucketUnits
from tf2torch.shaping.units.grouped import GroupedUnits
from tf2torch.shaping.units.packs.filling import PackAssembler
from tf2torch.shaping.units.packs.pack_units import PackUnits, PairedPackUnits, Track
from tf2torch.shaping.units.resampled import CopyUnits, counts_by
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.shaping.units.windows.anchors import WindowUnits
from tf2torch.shaping.units.windows.cutting import WindowAssembler
from tf2torch.shaping.units.windows.window_shape import Size, WindowShape
from tf2torch.storage.access import Storage

D = TypeVar("D", bound="TFRecordDataset")
Keys = str | Iterable[str]
Version = str | int | None

_MOST_SHOWN = 12
_LONGEST = 2**31 - 1


class TFRecordDataset(BaseDataset):
    """Reads TFRecord files as tensors, each record once an epoch over all ranks and workers.

    >>> dataset = TFRecordDataset("data/train-*", batch_size=256, shuffle=True)
    >>> for batch in Loader(dataset):
    ...     batch["label"]

    `subset`, `filter`, `random_split` and `derive` each return a new dataset, and chain in any
    order. Then may follow `resample`, `windows` or both; or else `pack` or `bucket`. The transforms
    always run last.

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
        on_error: "skip" warns of records that are damaged or undecodable, and leaves them out.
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
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
        batching = {"batch_size": batch_size, "drop_last": drop_last, "even": even}
        order = {"shuffle": shuffle, "seed": seed, "rank": rank, "world_size": world_size}
        work = {"transform": transform, "tf_transform": tf_transform, "threads": threads}
        options = changed(DEFAULTS, {**batching, **order, **work})
        index, buffer = flag("index", index), buffer_bytes(shuffle_buffer_mb)
        cache_bytes = 0 if cache_mb is None else megabytes("cache_mb", cache_mb)
        storage = Storage(storage_options, cache_bytes, retry_seconds)

        self._made = open_files(
            paths, features, options, storage, index, on_error == "skip", buffer
        )
        super().__init__(self._made.source)

    @property
    def _schema(self) -> Schema:
        return self._made.parser.schema

    @property
    def batch_size(self) -> int | None:
        return None if self._made.source.yields_buckets else self._made.source.options.batch_size

    @property
    def features(self) -> dict[str, Spec] | type[bytes]:
        """The specs of all but derived features, which another dataset accepts as `features`."""
        return bytes if self._schema.given is None else dict(self._schema.given)

    @lazy
    def records(self) -> RecordView:
        """A map-style `Dataset` of the same data, for samplers."""
        if not isinstance(self._made.source, Pipeline) or self._made.source.yields_buckets:
            raise TypeError(
                "records needs units that can be looked up one by one. Take it from a dataset with "
                "index=True, before any bucket() or mix()."
            )
        return RecordView(self._made.source, self.__tf2torch__)

    def __getitem__(self, index: Any) -> NoReturn:
        raise NotImplementedError(
            "This dataset is iterated, so it has no dataset[i], which torch's Subset and "
            "random_split need. Use its own subset() or random_split(), or dataset.records[i]."
        )

    def state_dict(self) -> dict[str, Any]:
        """The position of the latest iteration, for torchdata's `StatefulDataLoader`."""
        return self.__tf2torch__.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration, and only that one, continue from `state`."""
        self.__tf2torch__.load_state_dict(state)

    def __repr__(self) -> str:
        lines = [f"  {key}: {spec!r:.100}" for key, spec in (self._schema.specs or {}).items()]
        if len(lines) > _MOST_SHOWN + 1:
            lines[_MOST_SHOWN:] = [f"  and {len(lines) - _MOST_SHOWN} more in .features"]
        return "\n".join([f"{self._made.name}: {self._made.source.summary()}", *lines])

    def subset(self: D, ids: Iterable[int]) -> D:
        """The records whose `RecordId`s are in `ids`, in the files' order.

        Ids that an earlier subset or filter left out stay out.
        """
        return self._of_records("subset(...)", choosing.by_ids(self._counted("subset"), ids))

    def filter(
        self: D, fn: Callable[[dict[str, Any]], Any], *, keys: Keys, version: Version = None
    ) -> D:
        """The records for which `fn`, given a batch of `keys`, returns True.

        It runs now, over all records, in batches of any size, which the ranks divide. `version` is
        your word that `fn` is unchanged, so that later runs can take the result from the cache.

        >>> dataset.filter(lambda batch: batch["tokens"].lengths <= 512, keys=["tokens"], version=1)
        """
        records, names = self._counted("filter"), self._schema.named("keys", keys)
        function = labelled(fn, version, self._made.source.options.ranks)
        selected = choosing.by_function(records, self._made.parser, function, names)
        return self._of_records(f"filter(keys={names})", selected)

    def random_split(self: D, fractions: Iterable[float], *, seed: int = 0) -> list[D]:
        """Disjoint subsets that together hold every record, and are the same on every rank.

        `fractions` are their shares of the records, and `seed` decides which record goes where.

        >>> train, validation = dataset.random_split([0.9, 0.1])
        """
        parts = choosing.at_random(self._counted("random_split"), fractions, integer("seed", seed))
        return [self._of_records(f"random_split(...)[{n}]", part) for n, part in enumerate(parts)]

    def derive(
        self: D,
        fn: Callable[[dict[str, Any]], Mapping[str, Any]],
        *,
        keys: Keys,
        version: Version = None,
    ) -> D:
        """Adds or replaces features: `fn` gets one whole record's `keys`, and returns a dict.

        Its values are tensors, strings or lists of strings. `fn` is tried on a few records now, and
        runs again whenever a record is read, perhaps in several threads. It must give a record the
        same result each time. With a `version`, which is your word that `fn` is unchanged, what is
        measured through it is cached.

        >>> dataset.derive(lambda r: {"earned": r["reward"].cumsum(0)}, keys=["reward"])
        """
        records, names = self._counted("derive"), self._schema.named("keys", keys)
        function = labelled(fn, version, self._made.source.options.ranks)
        parser = with_derivation(records, self._made.parser, function, names, self._made.timed)
        return self._of_records(f"derive(keys={list(dict.fromkeys(names))})", records, parser)

    def resample(
        self: D, fn: Callable[[dict[str, Any]], Any], *, keys: Keys, version: Version = None
    ) -> D:
        """Each record comes as often in an epoch as `fn`, given a batch of `keys`, says.

        A count of 2.5 gives two copies, and a third in half of the epochs; all epochs have the same
        total. Each copy has its own `Seed` and random crop. `fn` and `version` are as in `filter`.

        >>> dataset.resample(lambda batch: 500 / class_sizes[batch["label"]], keys="label")
        """
        records, names = self._counted("resample"), self._schema.named("keys", keys)
        function = labelled(fn, version, self._made.source.options.ranks)
        counts = counts_by(records, self._made.parser, function, names)
        return self._of_records(f"resample(keys={names})", CopyUnits(records, counts))

    def statistics(self, keys: Keys) -> dict[str, Statistics]:
        """For each of `keys`: `count`; `mean`, `std`, `min`, `max`, `q01` and `q99` by position.

        They are taken over all records and steps, whatever the rank, before any transform.

        >>> actions = dataset.statistics(["steps/action"])["steps/action"]
        """
        records, names = self._counted("statistics"), self._schema.named("keys", keys)
        found = moments_of(records, self._made.parser, names, self._made.timed)
        return {key: Statistics(**values) for key, values in found.items()}

    def windows(
        self,
        size: Size,
        *,
        stride: int = 1,
        pad: bool | Literal["edge"] = False,
        keys: Iterable[str] | None = None,
        where: str | None = None,
        per_record: int | None = None,
    ) -> "TFRecordDataset":
        """A dataset of a few steps of a record at a time, as [B, steps, ...].

        >>> episodes.windows(4)
        >>> episodes.windows({"steps/observation/": [-1, 0], "steps/action": range(8)}, pad="edge")

        Args:
            size: A number of consecutive steps; or for each key or prefix, offsets from an anchor
                step. Other per-step features then give the anchor alone, as [B, ...]. In place of
                offsets, None leaves a feature whole; and a function takes (anchor, length, seed),
                each int64 [n], and gives the steps themselves, [n, k].
            stride: Windows start, or are anchored, at its multiples.
            pad: False leaves out windows that reach outside their record. True fills them with
                zeros and "edge" with the nearest step; both add masks that are True for real steps.
            keys: The per-step features, or their prefixes. TFDS, `FeatureList` and `Video` imply
                them. With offsets, these are added to the implied ones.
            where: A per-step bool feature that says which steps may be anchors.
            per_record: Each epoch draws that many of a record's anchors, or all if it has fewer.
                Without `pad`, a record that is shorter than a window has none.
        """
        records = self._counted("windows")
        arguments = size, stride, pad, keys, where, per_record
        shape = WindowShape.of(self._schema, self._made.timed, *arguments)
        refuse_derivations_by_unit("windows", self._schema)
        units = WindowUnits(records, self._made.parser, shape)
        assemble = WindowAssembler(self._made.parser, units)
        call = f"windows({shape.given!s:.200})"
        return self._of_units(call, units, assemble, self._made.source.options)

    def pack(
        self, keys: Keys | Mapping[str, int], length: int | None = None, *, whole: bool = False
    ) -> "TFRecordDataset":
        """A dataset of rows of `length` values, filled from several records and padded with 0.

        A batch has [B, length] of each of `keys`, of "position_ids" (from 0 in each segment) and of
        "segment_ids" (from 1 in each row; 0 is padding). Records are joined end to end and cut
        where a row ends, unless they are to stay `whole`. A `Seed` is kept, with one for each row.

        A mapping gives each key a length of its own, and "position_ids/<key>" and
        "segment_ids/<key>". A record then stays whole, and has one segment id in all of its keys.

        >>> documents.pack("tokens", 4096, whole=True)
        >>> pairs.pack({"inputs": 512, "targets": 128})
        """
        records, names = self._counted("pack"), self._schema.named("keys", keys)
        refuse_derivations_by_unit("pack", self._schema.narrowed(names))
        if isinstance(keys, Mapping) == (length is not None):
            raise TypeError(
                "pack takes keys and one length, or only a mapping from keys to lengths"
            )
        units: PackUnits
        if isinstance(keys, Mapping):
            lengths = {key: integer("a length", keys[key], 1, _LONGEST) for key in names}
            units, call = PairedPackUnits(records, self._made.parser, lengths), f"pack({lengths})"
        else:
            track = Track(tuple(names), integer("length", length, 1, _LONGEST))
            units = PackUnits(records, self._made.parser, [track], flag("whole", whole))
            call = f"pack({names}, {length}{', whole=True' if whole else ''})"
        assemble = PackAssembler(self._made.parser, units)
        return self._of_units(call, units, assemble, self._made.source.options)

    def bucket(self, key: Keys, max_tokens: int) -> "TFRecordDataset":
        """A dataset of batches of similar length, where rows x the longest is at most `max_tokens`.

        `key` names the feature whose length counts, or an integer scalar that states the length.
        If it is a list, the longest of them counts. Where a stated length is that of a stored
        feature in the first records, a longer record is an error; any other is taken on trust.

        >>> pairs.bucket(["source", "target"], 4096)
        """
        records, names = self._counted("bucket"), self._schema.named("key", key)
        options, most = self._made.source.options, integer("max_tokens", max_tokens, 1, _LONGEST)
        if options.batch_size is not None:
            raise ValueError(
                f"bucket sizes each batch itself, but batch_size is {options.batch_size}. "
                "Create the dataset without one."
            )
        units = BucketUnits(records, self._made.parser, names, most)
        traced = options.tf_transform and options.tf_transform.for_batches()
        options = replace(options, batch_size=1, tf_transform=traced)  # one unit to a step
        assemble = BucketAssembler(self._made.parser, units)
        return self._of_units(f"bucket({names}, {most})", units, assemble, options)

    def with_options(self: D, **options: Any) -> D:
        """The same units, at their first epoch, with other `options` for batching and shuffling.

        It takes batch_size, shuffle, seed, drop_last, even, transform, tf_transform, threads,
        shuffle_buffer_mb, rank and world_size. Nothing is measured again.

        >>> validation = validation.with_options(shuffle=False, drop_last=False, even=False)
        """
        return self._like(reconfigured(self._made, options))

    def to_arrow(self) -> Any:
        """This rank's batches, as a `pyarrow.RecordBatchReader` that shares their memory.

        They are those of the epoch that comes next, which this does not advance.

        >>> dataset.to_arrow().read_pandas()
        """
        return record_batches(self)

    def save_measurements(self) -> list[str]:
        """Writes what has been measured beside the data, so that other machines need no scan.

        That is each filter's choice, statistics, lengths and anchors, of this dataset and of any
        other that was made from the same one. Returns the paths written.
        """
        source = self._made.source
        pipelines = source.members if isinstance(source, Mixture) else [source]
        counted = [one for one in pipelines if isinstance(one, Pipeline) and one.units.size]
        return save_measurements([pipeline.store for pipeline in counted])

    def _counted(self, method: str) -> RecordUnits:
        if isinstance(self._made.source, Unindexed):
            needs = "need" if method == "windows" else "needs"
            raise ValueError(f"{method} {needs} record counts. Create the dataset with index=True.")
        records = self._made.records
        if records is None or (isinstance(records, CopyUnits) and method != "windows"):
            raise AttributeError(
                f"It is too late for {method!r}. Call subset, filter, random_split, derive and "
                "statistics first; then resample, windows or both, or else pack or bucket; and "
                "then mix"
            )
        return records

    def _of_records(self: D, call: str, records: RecordUnits, parser: Parser | None = None) -> D:
        name, parser = f"{self._made.name}.{call}", parser or self._made.parser
        options = self._made.source.options
        source = Pipeline(records.store, records, RecordAssembler(parser), options)
        return self._like(Made(name, source, parser, records, self._made.timed))

    def _like(self: D, made: Made) -> D:
        attributes = {name: value for name, value in vars(self).items() if name != "records"}
        return dataset_of(made, type(self), **attributes)

    def _of_units(
        self, call: str, units: GroupedUnits, assemble: Assemble[Any], options: Options
    ) -> "TFRecordDataset":
        source = Pipeline(units.records.store, units, assemble, options)
        return dataset_of(
            Made(f"{self._made.name}.{call}", source, assemble.parser), TFRecordDataset
        )


def dataset_of(made: Made, kind: type[D], /, **attributes: Any) -> D:
    """A new dataset at its first epoch. `attributes` are those of a subclass, such as TFDS's."""
    dataset = object.__new__(kind)
    vars(dataset).update(attributes, _made=made, __tf2torch__=DatasetProgress(made.source))
    return dataset
