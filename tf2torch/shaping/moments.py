"""Means, deviations, extremes and quantiles of a dataset's features, in one pass."""

import contextlib
import functools
import io
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.errors import SchemaError
from tf2torch.order.permutation import Ids, derive_salt, digest_of, scramble
from tf2torch.ranks.divide import Part, divide
from tf2torch.runtime.meter import meter
from tf2torch.schema.context import Context
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.specs import Spec, innermost
from tf2torch.shaping import trials
from tf2torch.shaping.keeping import Keeping
from tf2torch.shaping.measure import pieces_at_once, place_of, scan
from tf2torch.shaping.tally import Draws, Moments, Numbers, Sample
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.storage import cache

_EXACT_NUMBERS = 1 << 24  # of one key; beyond these, quantiles come from a sample
# A piece's sample may have so many times its share. One that needs more is read again.
_SKEW = 3
_TRIAL = -1  # in place of a key's number


class _Found(NamedTuple):
    """Of one key, in some records."""

    moments: Moments
    rows: Numbers  # all whose draws are below the limit
    draws: Draws
    limit: int


def moments_of(
    units: RecordUnits, parser: Parser, keys: Sequence[str], timed: Collection[str]
) -> dict[str, dict[str, Any]]:
    """For each key, the fields of its `Statistics`.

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
            data = data or keeping.saved() or _packed(taking.results_and_trials(keeping))
            if not taking.agrees_with(_unpacked(data)[_TRIAL]):
                raise keeping.refusal(place_of(units, parser, 0))
        if path and not path.exists():
            cache.keep(path, data)
    keeping.offer_for_saving(functools.partial(bytes, data))
    stored = _unpacked(data)
    return {
        key: {name: int(x) if name == "count" else torch.tensor(x) for name, x in stored[n].items()}
        for n, key in enumerate(specs)
    }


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

    def results_and_trials(self, keeping: Keeping) -> dict[int, dict[str, Any]]:
        """Another machine may read the files as streams, and so afford only the first records."""
        ids = trials.ids_to_check(self._units, self._pieces)
        tried: dict[str, Any] = {
            "ids": ids,
            "spread": self._trial(ids),
            "first": self._trial(np.arange(len(ids))),
        }
        return {**self._results(keeping, tried["spread"]), _TRIAL: tried}

    def agrees_with(self, tried: Mapping[str, Any]) -> bool:
        if self._units.store.access.has_streams:
            return _agree(tried["first"], self._trial(np.arange(len(tried["ids"]))))
        return _agree(tried["spread"], self._trial(tried["ids"]))

    def _trial(self, ids: Ids) -> Numbers:
        """[mean, deviation, minimum and maximum; all keys' positions], of a few records."""
        found = self._tally(trials.parsed(self._units, self._parser, ids, self._bench), 0, 0)
        columns = [
            np.reshape([m.mean, m.deviation, m.min, m.max], (4, -1)) for m, *_ in found.values()
        ]
        return np.concatenate([np.zeros((4, 0)), *columns], axis=1)

    def _results(self, keeping: Keeping, trial: Numbers) -> dict[int, dict[str, Any]]:
        """By each key's number. Only ranks whose `trial` is the same share their results."""
        units, tried = self._units, digest_of(trial.ravel())

        def part_of(piece: int, most: int) -> Part:
            def make() -> bytes:
                chunks = scan(units, self._parser, units.ids_in(piece), self._bench, advance)
                with contextlib.closing(chunks):
                    found = self._tally(chunks, piece, most)
                self._add(piece, found)
                return self._encoded(found) if identity else b""

            def accept(data: bytes) -> None:
                self._add(piece, self._decoded(data))
                advance(len(units.ids_in(piece)))

            identity = keeping.identity_in_job(piece)
            return Part(identity and (identity, tried, most), make, accept)

        with meter("taking statistics", units.size) as advance:
            shares = {p: _SKEW * len(units.ids_in(p)) / units.size for p in self._pieces}
            parts = [part_of(p, int(min(1, share) * _EXACT_NUMBERS)) for p, share in shares.items()]
            divide(parts, pieces_at_once(units))
            limits = self._limits.items()
            short = {piece for (piece, key), limit in limits if limit < self._samples[key].limit}
            divide([part_of(p, _EXACT_NUMBERS) for p in sorted(short)], pieces_at_once(units))
        results = {}
        for number, (key, sample) in enumerate(self._samples.items()):
            if (total := self._totals.get(key)) is None:
                raise ValueError(f"statistics found no value of {key!r} in {units.size} records")
            low, high = np.quantile(sample.take()[0], [0.01, 0.99], axis=0, overwrite_input=True)
            results[number] = {"count": total.count, "mean": total.mean, "std": total.deviation}
            results[number] |= {"min": total.min, "max": total.max, "q01": low, "q99": high}
        return results

    def _tally(self, chunks: Iterable[Parsed], piece: int, most: int) -> dict[str, _Found]:
        """Keys without a value are left out."""
        totals: dict[str, Moments] = {}
        samples, salt = {key: Sample(most) for key in self._specs}, derive_salt("statistics", piece)
        for chunk in chunks:
            context = self._parser.context(chunk.records, 0, self._bench)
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
        fields = {
            number: {
                **vars(each.moments),
                "rows": each.rows,
                "draws": each.draws,
                "limit": each.limit,
            }
            for number, key in enumerate(self._specs)
            if (each := found.get(key))
        }
        return _packed(fields)

    def _decoded(self, data: bytes) -> dict[str, _Found]:
        found, keys = {}, list(self._specs)
        for number, own in _unpacked(data).items():
            sample = own.pop("rows"), own.pop("draws"), int(own.pop("limit"))
            found[keys[number]] = _Found(Moments(int(own.pop("count")), **own), *sample)
        return found


def _agree(one: Numbers, other: Numbers) -> bool:
    """Of two trials. Another CPU may round a function's results another way."""
    if one.shape != other.shape:
        return False
    scales = np.abs(np.nan_to_num(one, posinf=0, neginf=0)).max(0)
    return np.allclose(one, other, rtol=0, atol=1e-5 * scales, equal_nan=True)


def _packed(by_key: Mapping[int, Mapping[str, Any]]) -> bytes:
    """Each key, by its number, has some named arrays."""
    named = {f"{n} {name}": array for n, own in by_key.items() for name, array in own.items()}
    np.savez(out := io.BytesIO(), **named)
    return out.getvalue()


def _unpacked(data: bytes) -> dict[int, dict[str, Any]]:
    by_key: dict[int, dict[str, Any]] = {}
    with np.load(io.BytesIO(data)) as archive:
        for label, array in archive.items():
            number, name = label.split()
            by_key.setdefault(int(number), {})[name] = array
    return by_key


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
