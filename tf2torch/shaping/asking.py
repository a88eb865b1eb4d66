"""Asks a user's function about every record, a batch at a time: for `filter` and `resample`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.errors import Place
from tf2torch.runtime.callables import Portable
from tf2torch.runtime.meter import Advance, meter
from tf2torch.schema.context import Context
from tf2torch.shaping.keeping import Keeping
from tf2torch.shaping.measure import measure, scan
from tf2torch.shaping.scalars import are_scalars, scalar_chunks
from tf2torch.shaping.trials import count_to_check
from tf2torch.shaping.units.whole_records import RecordUnits


class Question(NamedTuple):
    method: str
    dtype: np.dtype[Any]  # of a record's answer
    # Checks the function's result, given the number of rows and a way to each one's place.
    check: Callable[[Any, int, Callable[[int], Place]], NDArray[Any]]


def ask(
    units: RecordUnits, parser: Parser, function: Portable, keys: Sequence[str], question: Question
) -> NDArray[Any]:
    """Each record's answer. It is zero for one that is skipped."""
    specs = {key: (parser.schema.specs or {})[key] for key in keys}
    parser, dtype = parser.with_schema(parser.schema.narrowed(keys)), question.dtype

    def answers_to(chunk: Parsed, given: Context | None = None) -> NDArray[Any]:
        context = given or parser.context(chunk.records, 0, bench)
        batch = {key: spec.finish(chunk.batch[key], context.of(key)) for key, spec in specs.items()}
        answers, rows = np.zeros(len(chunk.rows), dtype), np.arange(len(chunk.rows))
        batch, rows, _ = parser.without_dropped(Parsed(batch, rows, chunk.records), context)
        if len(rows):
            result = function(batch)
            answers[rows] = question.check(result, len(rows), lambda n: context.place_of(rows[n]))
        return answers

    def in_order(ids: range, advance: Advance = lambda amount: None) -> NDArray[Any]:
        answers = np.zeros(len(ids), dtype)
        with contextlib.closing(scan(units, parser, ids, bench, advance)) as scanned:
            for chunk in scanned:
                answers[chunk.rows - ids.start] = answers_to(chunk)
        return answers

    def divided() -> NDArray[Any]:
        return measure(units, parser, purpose, dtype, answers_to, function=function)

    purpose = question.method, list(specs)
    keeping = Keeping(units, parser, purpose, function)
    with contextlib.closing(Workbench(units.store.threads)) as bench:
        if keeping.lasts:
            return divided()
        if are_scalars(parser.schema):
            answers = np.zeros(units.size, dtype)
            for chunk, context in scalar_chunks(units, parser, bench):
                answers[chunk.rows] = answers_to(chunk, context)
            return answers
        # A function that draws at random, or drops what it has seen, must see every record.
        head = range(count_to_check(units) if keeping.is_shared else 0)
        first = in_order(head)
        if keeping.is_shared and np.array_equal(first, in_order(head)):
            return divided()
        with meter("measuring", units.size) as advance:
            return np.append(first, in_order(range(head.stop, units.size), advance))


def as_vector(
    result: Any, rows: int, kinds: str, place: Callable[[int], Place], method: str, wanted: str
) -> NDArray[Any]:
    """It must have a value for each row, of one of NumPy's `kinds`."""
    values = None
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        values = np.asarray(result.cpu() if isinstance(result, Tensor) else result)
    is_of_kind = values is not None and values.dtype.kind in kinds
    if values is None or values.dtype == object:
        found = f"a {type(result).__name__}"
    elif is_of_kind and values.shape == (rows,):
        return values
    else:
        found = f"{values.dtype} of shape {values.shape}"
    raise (ValueError if is_of_kind else TypeError)(
        f"{place(0)}: for the batch of {rows} records that starts here, {method}'s function "
        f"returned {found}. It must return {wanted}."
    )
