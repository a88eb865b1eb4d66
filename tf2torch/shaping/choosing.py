"""Chooses among a dataset's records: by id, by a function, or at random."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.errors import Place
from tf2torch.order.permutation import Permutation, derive_salt
from tf2torch.order.sequences import chunks
from tf2torch.runtime.callables import Portable
from tf2torch.runtime.meter import Advance, meter
from tf2torch.schema.context import Context
from tf2torch.shaping.keeping import Keeping
from tf2torch.shaping.measure import measure, scan
from tf2torch.shaping.scalars import are_scalars, scalar_chunks
from tf2torch.shaping.trials import count_to_check
from tf2torch.shaping.units.whole_records import RecordUnits


def by_ids(units: RecordUnits, given: Iterable[int]) -> RecordUnits:
    if isinstance(given, Tensor):
        ids = given.cpu().numpy()
    elif isinstance(given, Iterable) and not isinstance(given, (str, bytes)):
        ids = given if isinstance(given, np.ndarray) else np.array(list(given))
    else:
        raise TypeError(f"ids must be a list, range, array or tensor of integers, not {given!r}")
    if not ids.size:
        raise ValueError("ids is empty, so the subset would have no record")
    if ids.dtype.kind not in "iu" or ids.ndim != 1:
        hint = " For a mask, pass np.flatnonzero(mask)." if ids.dtype == bool else ""
        raise TypeError(f"ids must be a vector of integers, not {ids.dtype} {ids.shape}.{hint}")
    ids, total = np.sort(ids), int(units.store.pieces[:, 2].sum())
    if ids[0] < 0 or ids[-1] >= total:
        raise IndexError(
            f"The id {ids[0] if ids[0] < 0 else ids[-1]} is out of range: the files have "
            f"{total} records, whose RecordIds start at 0."
        )
    if (repeated := ids[1:] == ids[:-1]).any():
        raise ValueError(
            f"ids has {ids[repeated.argmax()]} more than once, but an epoch yields each record "
            "once. Pass set(ids); to draw some records more often, mix() subsets with weights."
        )
    if units.chosen is None:
        return units.only(ids.astype(np.int64))
    kept = np.flatnonzero(np.isin(units.chosen, ids))
    if not len(kept):
        raise ValueError("None of the ids is in this dataset. They are RecordIds, not positions.")
    return units.only(kept)


def by_function(
    units: RecordUnits, parser: Parser, function: Portable, keys: Sequence[str]
) -> RecordUnits:
    specs = {key: (parser.schema.specs or {})[key] for key in keys}
    parser = parser.with_schema(parser.schema.narrowed(keys))

    def flags_of(chunk: Parsed, context: Context | None = None) -> NDArray[np.bool_]:
        """False for a record that cannot be decoded."""
        context = context or parser.context(chunk.records, 0, bench)
        batch = {key: spec.finish(chunk.batch[key], context.of(key)) for key, spec in specs.items()}
        flags, rows = np.zeros(len(chunk.rows), bool), np.arange(len(chunk.rows))
        batch, rows, _ = parser.without_dropped(Parsed(batch, rows, chunk.records), context)
        if len(rows):
            flags[rows] = _as_flags(function(batch), len(rows), lambda: context.place_of(0))
        return flags

    def in_order(ids: range, advance: Advance = lambda amount: None) -> NDArray[np.bool_]:
        flags = np.zeros(len(ids), bool)
        with contextlib.closing(scan(units, parser, ids, bench, advance)) as scanned:
            for chunk in scanned:
                flags[chunk.rows - ids.start] = flags_of(chunk)
        return flags

    def divided() -> NDArray[np.bool_]:
        return measure(units, parser, purpose, np.dtype(bool), flags_of, function=function)

    purpose = "filter", list(specs)
    keeping = Keeping(units, parser, purpose, function)
    with contextlib.closing(Workbench(units.store.threads)) as bench:
        if keeping.lasts:
            kept = divided()
        elif are_scalars(parser.schema):
            kept = np.zeros(units.size, bool)
            for chunk, context in scalar_chunks(units, parser, bench):
                kept[chunk.rows] = flags_of(chunk, context)
        else:
            # A function that draws at random, or drops what it has seen, must see every record.
            head = range(count_to_check(units) if keeping.is_shared else 0)
            first = in_order(head)
            if keeping.is_shared and np.array_equal(first, in_order(head)):
                kept = divided()
            else:
                with meter("filtering", units.size) as advance:
                    kept = np.append(first, in_order(range(head.stop, units.size), advance))
    if not kept.any():
        raise ValueError(
            f"The filter keeps none of the {units.size} records. Its function must return True "
            f"for those to keep; it gets a batch of {specs}."
            + " Once you have changed it, give it a new version."
            * keeping.lasts
        )
    return units.only(np.flatnonzero(kept))


def _as_flags(result: Any, rows: int, place: Callable[[], Place]) -> NDArray[np.bool_]:
    flags = None
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        flags = np.asarray(result.cpu() if isinstance(result, Tensor) else result)
    if flags is not None and flags.dtype == bool and flags.shape == (rows,):
        return flags
    is_bool = flags is not None and flags.dtype == bool
    if flags is None or flags.dtype == object:
        found = f"a {type(result).__name__}"
    else:
        found = f"{flags.dtype} of shape {flags.shape}"
    raise (ValueError if is_bool else TypeError)(
        f"{place()}: for the batch of {rows} records that starts here, filter's function returned "
        f"{found}. It must return one bool for each record, of shape ({rows},), as "
        'batch["label"] > 0 does.'
    )


def at_random(units: RecordUnits, fractions: Iterable[float], seed: int) -> list[RecordUnits]:
    if isinstance(fractions, (str, bytes)) or not isinstance(fractions, Iterable):
        raise TypeError(f"fractions must be a list, such as [0.9, 0.1], not {fractions!r}")
    shares = [float(fraction) for fraction in fractions]
    if not (all(share >= 0 for share in shares) and math.isclose(sum(shares), 1, abs_tol=1e-6)):
        raise ValueError(f"fractions must add up to 1, with none negative, but are {shares}")
    stops = np.round(np.cumsum(shares) / sum(shares) * units.size)[:-1]
    order = Permutation(units.size, derive_salt("split", seed))
    homes = np.empty(units.size, np.min_scalar_type(len(shares)))
    for ids in chunks(units.size):
        homes[ids] = np.searchsorted(stops, order.take(ids), side="right")
    parts = [units.only(np.flatnonzero(homes == part)) for part in range(len(shares))]
    for share, part in zip(shares, parts, strict=True):
        if share and not part.size:
            warnings.warn(f"A fraction of {share} of {units.size} records is empty.", stacklevel=3)
    return parts
