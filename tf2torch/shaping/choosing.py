"""Chooses among a dataset's records: by id, by a function, or at random."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.engine.parser import Parser
from tf2torch.errors import Place
from tf2torch.order.permutation import Permutation, derive_salt
from tf2torch.order.sequences import chunks
from tf2torch.runtime.callables import Portable
from tf2torch.shaping.asking import Question, as_vector, ask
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
            "once. Pass set(ids); to have some records come more often, use resample()."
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
    kept = ask(units, parser, function, keys, Question("filter", np.dtype(bool), _as_flags))
    if not kept.any():
        specs = {key: (parser.schema.specs or {})[key] for key in keys}
        has_version = bool(function.label and function.label.version is not None)
        raise ValueError(
            f"The filter keeps none of the {units.size} records. Its function must return True "
            f"for those to keep; it gets a batch of {specs}."
            + " Once you have changed it, give it a new version."
            * has_version
        )
    return units.only(np.flatnonzero(kept))


def _as_flags(result: Any, rows: int, place: Callable[[int], Place]) -> NDArray[np.bool_]:
    wanted = f'one bool for each record, of shape ({rows},), as batch["label"] > 0 does'
    return as_vector(result, rows, "b", place, "filter", wanted)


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
