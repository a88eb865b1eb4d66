"""Adds a user's function to what a dataset's parser makes."""

from collections.abc import Sequence

import numpy as np

from tf2torch.engine.parser import Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.runtime.callables import Portable
from tf2torch.schema.batch.rows import join_rows
from tf2torch.schema.computed import StepId
from tf2torch.schema.derive import Derivation
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import innermost
from tf2torch.shaping.trials import first_records
from tf2torch.shaping.units.whole_records import RecordUnits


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
