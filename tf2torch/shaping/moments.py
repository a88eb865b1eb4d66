"""Means, deviations, extremes and quantiles of a dataset's features, in one pass."""

import contextlib
import functools
import io
import threading
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.engine.parser import Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.errors import SchemaError
from tf2torch.order.permutation import derive_salt, scramble
from tf2torch.ranks.divide import Part, divide
from tf2torch.runtime.meter import Advance, meter
from tf2torch.schema.context import Context
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.specs import Spec, innermost
from tf2torch.shaping.keeping import Keeping
from tf2torch.shaping.measure import pieces_at_once, place_of, scan, trial_size
from tf2torch.shaping.tally import Draws, Moments, Numbers, Sample
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.storage import cache

_EXACT_NUMBERS = 1 << 24  # of one key; beyond these, quantiles come from a sample
# A piece's sample may have so many times its share. One that needs more is read again.
_SKEW = 3


class _Found(NamedTuple):
    """Of one key, in some records."""

    moments: Moments
    rows: Numbers  # all whose draws are below the limit
    draws: Draws
    limit: int


def moments_of(
    units: RecordUnits, parser: Parser, keys: Sequence[str], timed: Collection[str]
) -> dict[str, tuple[Any, ...]]:
    """The count, mean, deviation, minimum, maximum, and the quantiles of 1% and 99%.

    The first dimension of the `timed` keys counts steps, even where it is of a fixed size.
    """
    specs = {key: (parser.schema.specs or {})[key] for key in keys}
    for key, spec in specs.items():
        if innermost(spec).is_frame or getattr(innermost(spec), "dtype", None) in (bytes, str):
            raise TypeError(
                f"statistics needs numbers, but {key!r} is {spec!r}. Use derive() to make some, "
                "such as a length or each channel's mean."
            )
    parser = parser.with_schema(parser.schema.narrowed(keys))
    keeping = Keeping(units, parser, ("statistics", [(key, key in timed) for key in specs]))
    path = keeping.cache_path() if keeping.lasts else None
    data = cache.recall(path) if path else None
    if data is None or keeping.has_functions:
        with contextlib.closing(Workbench(units.store.threads)) as bench:
            for file in units.store.files:
                cache.wait_until_settled(file)
            taking = _Taking(units, parser, specs, timed, bench)
            trial = taking.trial()
            data = data or keeping.saved() or _packed([trial, *taking.results(keeping, trial)])
        stored = _unpacked(data)[0]
        if stored.shape != trial.shape or not np.allclose(
            stored, trial, 1e-4, 1e-6, equal_nan=True
        ):
            raise keeping.refusal(place_of(units, parser, 0))
        if path and not path.exists():
            cache.keep(path, data)
    keeping.offer_for_saving(functools.partial(bytes, data))
    by_key = zip(specs, _by_key(_unpacked(data)[1:], 7), strict=True)
    return {key: (int(count), *map(torch.tensor, others)) for key, (count, *others) in by_key}


class _Taking:
    """Takes the statistics of each piece, here or on another rank, and merges them in order."""

    def __init__(
        self,
        units: RecordUnits,
        parser: Parser,
        specs: dict[str, Spec],
        timed: Collection[str],
        bench: Workbench,
    ) -> None:
        self._units, self._parser, self._specs = units, parser, specs
        self._timed, self._bench, self._lock = timed, bench, threading.Lock()
        self._pieces = np.flatnonzero(np.diff(units.piece_edges)).tolist()
        self._samples = {key: Sample(_EXACT_NUMBERS) for key in specs}
        self._limits: dict[tuple[int, str], int] = {}  # by piece and key
        self._totals: dict[str, Moments] = {}
        self._unmerged: dict[int, dict[str, Moments]] = {}  # by piece, until those before it come
        self._merged = 0  # pieces
        self._shapes: dict[str, tuple[int, ...]] = {}

    def trial(self) -> Numbers:
        """A few numbers about the first records, which would show that a function has changed."""
        found = self._read(range(trial_size(self._units)), 0, 0, lambda amount: None)
        moments = [each.moments for each in found.values()]
        return np.array([[m.count, m.mean.sum(), m.squares.sum(), m.max.sum()] for m in moments])

    def results(self, keeping: Keeping, trial: Numbers) -> list[Any]:
        """For each key in turn, the seven results of `moments_of`."""
        units, rounded = self._units, [f"{number:.3e}" for number in trial.ravel()]

        def part_of(piece: int, most: int) -> Part:
            def make() -> bytes:
                found = self._read(units.ids_in(piece), piece, most, advance)
                self._add(piece, found)
                return self._encoded(found) if identity else b""

            def accept(data: bytes) -> None:
                self._add(piece, self._decoded(data))
                advance(len(units.ids_in(piece)))

            identity = keeping.identity_in_job(piece)
            changed = units.file_of(piece).modified
            return Part(identity and (identity, rounded, most), make, accept, changed=changed)

        with meter("taking statistics", units.size) as advance:
            shares = {p: _SKEW * len(units.ids_in(p)) / units.size for p in self._pieces}
            parts = [part_of(p, int(min(1, share) * _EXACT_NUMBERS)) for p, share in shares.items()]
            divide(parts, pieces_at_once(units))
            limits = self._limits.items()
            short = {piece for (piece, key), limit in limits if limit < self._samples[key].limit}
            divide([part_of(p, _EXACT_NUMBERS) for p in sorted(short)], pieces_at_once(units))
        results: list[Any] = []
        for key, sample in self._samples.items():
            if (total := self._totals.get(key)) is None:
                raise ValueError(f"statistics found no value of {key!r} in {units.size} records")
            quantiles = np.quantile(sample.take()[0], [0.01, 0.99], axis=0, overwrite_input=True)
            deviation = np.sqrt(total.squares / total.count)
            results += [total.count, total.mean, deviation, total.min, total.max, *quantiles]
        return results

    def _read(self, ids: range, piece: int, most: int, advance: Advance) -> dict[str, _Found]:
        """Keys without a value are left out."""
        parser, salt = self._parser, derive_salt("statistics", piece)
        totals: dict[str, Moments] = {}
        samples = {key: Sample(most) for key in self._specs}
        with contextlib.closing(scan(self._units, parser, ids, self._bench, advance)) as chunks:
            for chunk in chunks:
                context = parser.context(chunk.records, 0, self._bench)
                for key, spec in self._specs.items() if len(chunk.rows) else ():
                    rows = _vectors(chunk.batch[key], spec, key in self._timed, context.of(key))
                    if len(rows):
                        self._require_one_shape(key, rows, int(chunk.rows[0]))
                        before, more = totals.get(key), Moments.of(rows)
                        totals[key] = total = before.merged(more) if before else more
                        draws = scramble(salt, np.arange(total.count - len(rows), total.count))
                        samples[key].offer(rows, draws.astype(np.uint32), len(rows))
        return {k: _Found(m, *samples[k].take(), samples[k].limit) for k, m in totals.items()}

    def _require_one_shape(self, key: str, rows: Numbers, unit: int) -> None:
        if (shape := self._shapes.setdefault(key, rows.shape[1:])) != rows.shape[1:]:
            raise SchemaError(
                f"feature {key!r} has the shape {rows.shape[1:]} about here, but also {shape}.",
                "Statistics need one shape.",
                place=place_of(self._units, self._parser, unit),
                feature=key,
            )

    def _add(self, piece: int, found: dict[str, _Found]) -> None:
        """A piece that comes again adds only the rows that its first sample lacked."""
        with self._lock:
            is_new = True
            for key, (moments, rows, draws, limit) in found.items():
                self._require_one_shape(key, rows, self._units.ids_in(piece).start)
                earlier = self._limits.get((piece, key), -1)
                self._limits[piece, key], is_new = limit, earlier < 0
                lacked = draws.astype(np.int64) >= earlier
                self._samples[key].offer(rows[lacked], draws[lacked], moments.count * is_new)
            if is_new:
                self._unmerged[piece] = {key: each.moments for key, each in found.items()}
            # In order, so that the roundings are the same on every rank.
            while self._unmerged and self._pieces[self._merged] in self._unmerged:
                for key, more in self._unmerged.pop(self._pieces[self._merged]).items():
                    before = self._totals.get(key)
                    self._totals[key] = before.merged(more) if before else more
                self._merged += 1

    def _encoded(self, found: dict[str, _Found]) -> bytes:
        arrays = [[*vars(each.moments).values(), *each[1:]] for each in found.values()]
        present = [key in found for key in self._specs]
        return _packed([present, *(array for own in arrays for array in own)])

    def _decoded(self, data: bytes) -> dict[str, _Found]:
        present, *arrays = _unpacked(data)
        keys = [key for key, is_present in zip(self._specs, present, strict=True) if is_present]
        return {
            key: _Found(Moments(int(own[0]), *own[1:5]), own[5], own[6], int(own[7]))
            for key, own in zip(keys, _by_key(arrays, 8), strict=True)
        }


def _by_key(arrays: list[Any], each: int) -> list[list[Any]]:
    return [arrays[at : at + each] for at in range(0, len(arrays), each)]


def _packed(arrays: list[Any]) -> bytes:
    np.savez(out := io.BytesIO(), *arrays)
    return out.getvalue()


def _unpacked(data: bytes) -> list[Any]:
    with np.load(io.BytesIO(data)) as archive:
        return list(archive.values())


def _vectors(value: Any, spec: Spec, is_timed: bool, context: Context) -> NDArray[np.float64]:
    """[records or steps, *positions]"""
    if spec.padding is None:  # padding is no data
        value = spec.finish(value, context)
    if isinstance(value, Tensor) and is_timed:
        value = value.flatten(0, 1)
    while isinstance(value, Ragged):
        value = value.values
    if not isinstance(value, Tensor):
        problem = "has no positions to take statistics of, as several of its sizes vary."
        raise context.error(0, problem, "Use derive() to flatten it.")
    return value.to(torch.float64).numpy() if value.ndim > 1 else value.double().numpy()[:, None]
