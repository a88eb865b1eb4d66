"""Adds a user's function to what a dataset's parser makes."""

from collections.abc import Callable, Sequence

import numpy as np

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.order.permutation import Ids
from tf2torch.runtime.callables import Portable
from tf2torch.schema.batch.rows import join_rows
from tf2torch.schema.computed import StepId
from tf2torch.schema.derive import Derivation
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import innermost
from tf2torch.shaping.trials import first_records
from tf2torch.shaping.units.whole_records import RecordUnits

_EPOCHS_TRIED = 4


def with_derivation(
    records: RecordUnits, parser: Parser, fn: Portable, keys: Sequence[str], timed: Sequence[str]
) -> Parser:
    """Tries `fn` on the first records, to learn the forms of its results."""
    schema, bench = parser.schema, Workbench(0)
    inputs = {key: (schema.specs or {})[key] for key in keys}
    narrow = parser.with_schema(schema.narrowed(inputs))
    if not records.size:
        raise ValueError("derive has no record to try its function on")
    sample = first_records(records)
    parts = [wait() for wait in narrow.start_assembling(sample, bench)]
    context = narrow.context(sample[np.concatenate([part.rows for part in parts])], 0, bench)
    batch = join_rows([part.batch for part in parts])
    added = Derivation.tried_on(fn, inputs, frozenset(timed), batch, context)
    return parser.with_schema(Schema(schema.given, schema.inferred, [*schema.derivations, added]))


def refuse_derivations_by_unit(method: str, schema: Schema) -> None:
    for derivation in schema.derivations:
        for key, spec in derivation.inputs.items():
            if innermost(spec).is_random or (isinstance(spec, StepId) and method == "windows"):
                raise ValueError(
                    f"derive takes {key!r}, which is {spec!r} and so differs between units, "
                    f"but {method} derives once for a record. Do that work in a transform."
                )


def refuse_lengths_by_chance(
    records: RecordUnits, parser: Parser, lengths_of: Callable[[Parsed], Ids]
) -> None:
    """Batches are planned once, so a derivation that draws at random must not change a length."""
    inputs = (pair for each in parser.schema.derivations for pair in each.inputs.items())
    if (key := next((k for k, spec in inputs if innermost(spec).is_random), None)) is None:
        return
    sample, bench = first_records(records), Workbench(0)
    found = set()
    for epoch in range(_EPOCHS_TRIED):
        parsing = parser.start(sample, [0, len(sample)], bench)
        parsing.wait(0)
        found.add(lengths_of(parsing.assembled(0, epoch, bench)[0]).tobytes())
        if len(found) > 1:
            raise ValueError(
                f"The length that derive gives depends on {key!r}, and so on the seed and the "
                "epoch, but buckets are planned once. Give the result a new name, and bucket by "
                "the feature that it is made from."
            )
