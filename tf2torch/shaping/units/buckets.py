"""Buckets: whole batches of records of similar length."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tf2torch.engine.options import ShuffleChoice
from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.tasks import Task
from tf2torch.engine.unit_protocols import Assemble, Spans
from tf2torch.engine.workbench import Workbench
from tf2torch.formats.records import Records
from tf2torch.order.bucketing import Buckets, usual_group
from tf2torch.order.groups import Lengths
from tf2torch.order.permutation import Ids, digest_of
from tf2torch.order.plan import Draw, Plan
from tf2torch.order.sequences import edges_of, owner_of, ranges
from tf2torch.order.shuffle import Shuffle
from tf2torch.runtime.lazy import lazy
from tf2torch.shaping.deriving import refuse_lengths_by_chance
from tf2torch.shaping.lengths import LongestLengths
from tf2torch.shaping.statements import Statements
from tf2torch.shaping.units.dealt import DealtUnits
from tf2torch.shaping.units.picks import Picks
from tf2torch.shaping.units.whole_records import RecordUnits

_FEWEST_BATCHES = 2  # in a group


class BucketUnits(DealtUnits):
    noun = "batches"
    is_batch = True

    def __init__(
        self,
        records: RecordUnits,
        parser: Parser,
        keys: Sequence[str],
        max_tokens: int,
    ) -> None:
        stated = [key for key in keys if not (parser.schema.specs or {})[key].has_timesteps]
        self.statements = Statements(records, parser, stated)
        self._max_tokens = max_tokens
        narrow = parser.schema.narrowed(keys)
        super().__init__(records, LongestLengths(records, parser, keys, narrow))
        refuse_lengths_by_chance(records, parser.with_schema(narrow), self.lengths.of)

    @lazy
    def _buckets(self) -> Buckets:
        self.lengths.refuse_longer(self._max_tokens, "max_tokens")
        return Buckets(self.groups, self._max_tokens)

    def edges(self) -> Ids:
        return self._buckets.edges

    def group_sizes(self) -> tuple[int, int]:
        return _FEWEST_BATCHES * self._max_tokens, usual_group(
            self.lengths.values, self._max_tokens
        )

    @property
    def rows(self) -> int:
        return self.records.size

    @property
    def unit_bytes(self) -> float:
        return self.records.unit_bytes * max(1, self.records.size) / max(1, self.size)

    def identity(self) -> dict[str, Any]:
        buckets = {"max_tokens": self._max_tokens, "lengths": digest_of(self.lengths.values)}
        return {**self.records.identity(), "buckets": buckets}

    def make_shuffle(self, choice: ShuffleChoice, world: int, share: float = 1.0) -> Shuffle:
        # Each record is in one batch, so reading them singly loses nothing by a global shuffle.
        choice = "global" if choice is True and self.reads_singly else choice
        return super().make_shuffle(choice, world, share)

    def divide(self, plan: Plan, world: int) -> Plan:
        return self._buckets.divide(plan, world)

    def spans(self, ids: Ids, draw: Draw) -> Spans:
        records, edges = self._buckets.records(ids, draw.layout)
        return self.spans_of(records, owner_of(self.groups.record_edges, records), None, edges)


@dataclass(frozen=True)
class BucketLot:
    """Batch i has `records[edges[i]:edges[i + 1]]`."""

    records: Records
    lengths: Lengths
    edges: Ids

    def only(self, units: Ids) -> "BucketLot":
        sizes = self.edges[units + 1] - self.edges[units]
        rows = ranges(self.edges[units], sizes)
        return BucketLot(self.records[rows], self.lengths[rows], edges_of(sizes))

    def cut(self, units: Ids) -> "BucketLot":
        own = self.only(units)
        return BucketLot(own.records.compact(), own.lengths, own.edges)


class BucketAssembler(Assemble[Picks[BucketLot]]):
    shape: object = None
    is_light, is_native = True, False

    def __init__(self, parser: Parser, units: BucketUnits) -> None:
        self.parser, self.schema, self._lengths = parser, parser.schema, units.lengths
        self._statements = units.statements

    def prepare(self, spans: Spans, records: Records, bench: Workbench) -> Picks[BucketLot]:
        assert spans.measured is not None and spans.edges is not None
        return Picks.all_of(BucketLot(records, spans.measured, spans.edges), len(spans.edges) - 1)

    def start(self, task: Task[Picks[BucketLot]], bench: Workbench) -> Iterator[Any]:
        lots = [lot.only(units) for lot, units in task.material.runs]
        return itertools.chain.from_iterable(
            [self._start(lot, task.occasion, bench) for lot in lots]
        )

    def _start(self, lot: BucketLot, occasion: int, bench: Workbench) -> Iterator[Any]:
        def check(parsed: Parsed) -> None:
            self._lengths.check(parsed, lot.lengths[parsed.rows])
            self._statements.check(parsed)

        parsing = self.parser.start(lot.records, lot.edges.tolist(), bench)
        return parsing.items(occasion, bench, check=check)
