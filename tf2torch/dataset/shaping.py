"""The methods that make one dataset from another."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar

import numpy as np
import torch

from tf2torch.dataset import choose
from tf2torch.dataset.engine import TaskSource
from tf2torch.dataset.options import Options
from tf2torch.dataset.parse import Parser
from tf2torch.dataset.parsed import ParsedDataset
from tf2torch.dataset.pipeline import Pipeline
from tf2torch.dataset.statistics import Statistics, statistics_of
from tf2torch.dataset.units import Assemble, Units
from tf2torch.dataset.units.buckets import BucketAssembler, BucketUnits
from tf2torch.dataset.units.packs import PackAssembler, PackUnits
from tf2torch.dataset.units.records import RecordAssembler, RecordUnits
from tf2torch.dataset.units.window_shape import WindowShape
from tf2torch.dataset.units.windows import WindowAssembler, WindowUnits
from tf2torch.dataset.workbench import Workbench
from tf2torch.runtime.arguments import flag, integer
from tf2torch.runtime.callables import Portable
from tf2torch.schema.computed import StepId
from tf2torch.schema.derive import Derivation
from tf2torch.schema.rows import join_rows
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import FeatureList, innermost

D = TypeVar("D", bound="RecordDataset")
Keys = str | Iterable[str]

_MOST_TRIED, _TRIED_BYTES = 32, 16 << 20  # the sample that `derive` learns its results' forms from


class RecordDataset(ParsedDataset):
    """A dataset of whole records. Each method returns a new dataset, and leaves this one as it is.

    `subset`, `filter`, `random_split` and `derive` chain in any order. One of `windows`, `pack` and
    `bucket` may follow. The dataset's transforms always run last.
    """

    def __init__(
        self,
        source: TaskSource[Any],
        name: str,
        parser: Parser,
        records: RecordUnits | None,
        timed: Sequence[str] | None,
    ) -> None:
        """`timed` are the keys that are known to be per-step. By default, the feature lists."""
        super().__init__(source, name, parser.schema)
        specs = parser.schema.given or {}
        lists = [key for key, spec in specs.items() if isinstance(spec, FeatureList)]
        self._parser, self._records, self._timed = (
            parser,
            records,
            lists if timed is None else timed,
        )

    def subset(self: D, ids: Iterable[int]) -> D:
        """The records whose `RecordId`s are in `ids`, in the files' order.

        Ids that an earlier subset or filter left out stay out.
        """
        return self._of_records("subset(...)", choose.by_ids(self._counted("subset"), ids))

    def filter(self: D, fn: Callable[[dict[str, Any]], Any], *, keys: Keys) -> D:
        """The records for which `fn`, given a batch of `keys`, returns True.

        It runs now, over all records, in batches of any size. Every rank must get the same result.

        >>> dataset.filter(lambda batch: batch["tokens"].lengths <= 512, keys=["tokens"])
        """
        records, names = self._counted("filter"), self._schema.named("keys", keys)
        chosen = choose.by_function(records, self._parser, Portable("fn", fn), names)
        return self._of_records(f"filter(keys={names})", chosen)

    def random_split(self: D, fractions: Iterable[float], *, seed: int = 0) -> list[D]:
        """Disjoint subsets that together hold every record, and are the same on every rank.

        `fractions` are their shares of the records, and `seed` decides which record goes where.

        >>> train, validation = dataset.random_split([0.9, 0.1])
        """
        parts = choose.at_random(self._counted("random_split"), fractions, integer("seed", seed))
        return [self._of_records(f"random_split(...)[{n}]", part) for n, part in enumerate(parts)]

    def derive(self: D, fn: Callable[[dict[str, Any]], Mapping[str, Any]], *, keys: Keys) -> D:
        """Adds or replaces features: `fn` gets one whole record's `keys`, and returns tensors.

        It is tried on a few records now, and runs again whenever a record is read, perhaps in
        several threads. It must give a record the same result each time.

        >>> dataset.derive(lambda r: {"earned": r["reward"].cumsum(0)}, keys=["reward"])
        """
        records, schema = self._counted("derive"), self._schema
        inputs = {key: (schema.specs or {})[key] for key in schema.named("keys", keys)}
        function, parser = Portable("fn", fn), self._parser.with_schema(schema.narrowed(inputs))
        count = min(records.size, _MOST_TRIED, max(2, int(_TRIED_BYTES / records.unit_bytes)))
        if not count:
            raise ValueError("derive has no record to try its function on")
        (sample,) = records.store.read(iter([records.record_ids(np.arange(count))]), 1, 1)
        bench = Workbench(0)
        parts = [wait() for wait in parser.start_assembling(sample, bench)]
        context = parser.context(sample[np.concatenate([part.rows for part in parts])], 0, bench)
        batch = join_rows([part.batch for part in parts])
        derivation = Derivation.tried_on(function, inputs, frozenset(self._timed), batch, context)
        derived = Schema(schema.given, schema.inferred, [*schema.derivations, derivation])
        call = f"derive(keys={list(inputs)})"
        return self._of_records(call, records, self._parser.with_schema(derived))

    def statistics(self, keys: Keys) -> dict[str, Statistics]:
        """For each of `keys`: `count`; `mean`, `std`, `min`, `max`, `q01` and `q99` by position.

        They are taken over all records and steps, whatever the rank, before any transform.

        >>> actions = dataset.statistics(["steps/action"])["steps/action"]
        """
        records, names = self._counted("statistics"), self._schema.named("keys", keys)
        return statistics_of(records, self._parser, names, self._timed)

    def windows(
        self,
        size: int | Mapping[str, Iterable[int]],
        *,
        stride: int = 1,
        pad: bool | Literal["edge"] = False,
        keys: Iterable[str] | None = None,
        where: str | None = None,
    ) -> ParsedDataset:
        """A dataset of a few steps of a record at a time, as [B, steps, ...].

        >>> episodes.windows(4)
        >>> episodes.windows({"steps/observation/": [-1, 0], "steps/action": range(8)}, pad="edge")

        Args:
            size: A number of consecutive steps; or for each key or prefix, offsets from an anchor
                step. Other per-step features then give the anchor alone, as [B, ...].
            stride: Windows start, or are anchored, at its multiples.
            pad: False leaves out windows that reach outside their record. True fills them with
                zeros and "edge" with the nearest step; both add masks that are True for real steps.
            keys: The per-step features, or their prefixes. TFDS and `FeatureList` specs imply them.
                With offsets, these are added to the implied ones.
            where: A per-step bool feature that says which steps may be anchors.
        """
        records = self._counted("windows")
        shape = WindowShape.of(self._schema, self._timed, size, stride, pad, keys, where)
        self._refuse_derivations_by_unit("windows", self._schema)
        units = WindowUnits(records, self._parser, shape)
        assemble = WindowAssembler(self._parser, units)
        return self._of_units(f"windows({shape.given})", units, assemble, self._source.options)

    def pack(self, keys: Keys, length: int, *, whole: bool = False) -> ParsedDataset:
        """A dataset of rows of `length` values, filled from several records and padded with 0.

        A batch has [B, length] of each of `keys`, of "position_ids" (from 0 in each segment) and of
        "segment_ids" (from 1 in each row; 0 is padding). Records are joined end to end and cut
        where a row ends, unless they are to stay `whole`.

        >>> documents.pack("tokens", 4096, whole=True)
        """
        records, names = self._counted("pack"), self._schema.named("keys", keys)
        self._refuse_derivations_by_unit("pack", self._schema.narrowed(names))
        units = PackUnits(
            records, self._parser, names, _length("length", length), flag("whole", whole)
        )
        assemble = PackAssembler(self._parser, units)
        call = f"pack({names}, {length}{', whole=True' if whole else ''})"
        return self._of_units(call, units, assemble, self._source.options)

    def bucket(self, key: Keys, max_tokens: int) -> ParsedDataset:
        """A dataset of batches of similar length, where rows x the longest is at most `max_tokens`.

        `key` names the feature whose length counts. If it is a list, the longest of them does.

        >>> pairs.bucket(["source", "target"], 4096)
        """
        records, names = self._counted("bucket"), self._schema.named("key", key)
        options, most = self._source.options, _length("max_tokens", max_tokens)
        if options.batch_size is not None:
            raise ValueError(
                f"bucket sizes each batch itself, but batch_size is {options.batch_size}. "
                "Create the dataset without one."
            )
        units = BucketUnits(
            records, self._parser, names, most, options.even and not options.drop_last
        )
        traced = options.tf_transform and options.tf_transform.for_batches()
        options = replace(options, batch_size=1, tf_transform=traced)  # one unit to a step
        assemble = BucketAssembler(self._parser, units)
        return self._of_units(f"bucket({names}, {most})", units, assemble, options)

    def _counted(self, method: str) -> RecordUnits:
        if self._records is None:
            needs = "need" if method == "windows" else "needs"
            raise ValueError(f"{method} {needs} record counts. Create the dataset with index=True.")
        return self._records

    @staticmethod
    def _refuse_derivations_by_unit(method: str, schema: Schema) -> None:
        for derivation in schema.derivations:
            for key, spec in derivation.inputs.items():
                if innermost(spec).is_random or (isinstance(spec, StepId) and method == "windows"):
                    raise ValueError(
                        f"derive takes {key!r}, which is {spec!r} and so differs between units, "
                        f"but {method} derives once for a record. Do that work in a transform."
                    )

    def _of_records(self: D, call: str, records: RecordUnits, parser: Parser | None = None) -> D:
        parser = parser or self._parser
        source = Pipeline(records.store, records, RecordAssembler(parser), self._source.options)
        dataset = copy.copy(self)  # which keeps a subclass's attributes
        vars(dataset).pop("records", None)
        RecordDataset.__init__(
            dataset, source, f"{self._name}.{call}", parser, records, self._timed
        )
        return dataset

    def _of_units(
        self, call: str, units: Units, assemble: Assemble[Any], options: Options
    ) -> ParsedDataset:
        source = Pipeline(self._counted(call).store, units, assemble, options)
        return ParsedDataset(source, f"{self._name}.{call}", assemble.parser.schema)


def _length(name: str, value: int) -> int:
    if integer(name, value, 1) > (most := torch.iinfo(torch.int32).max):
        raise ValueError(f"{name} must be at most {most}, not {value}")
    return int(value)
