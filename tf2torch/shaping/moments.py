"""Means, deviations, extremes and quantiles of a dataset's features, in one pass."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.engine.parser import Parser
from tf2torch.order.permutation import scramble
from tf2torch.schema.context import Context
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.specs import Spec, innermost
from tf2torch.shaping.columns import chunks_of
from tf2torch.shaping.units.whole_records import RecordUnits

_EXACT_NUMBERS = 1 << 24  # of one key; beyond these, quantiles come from a sample


def moments_of(
    units: RecordUnits, parser: Parser, keys: Sequence[str], timed: Collection[str]
) -> dict[str, tuple[Any, ...]]:
    """The first dimension of the `timed` keys counts steps, even where it is of a fixed size."""
    specs = {key: (parser.schema.specs or {})[key] for key in keys}
    for key, spec in specs.items():
        if innermost(spec).is_frame or getattr(innermost(spec), "dtype", None) in (bytes, str):
            raise TypeError(
                f"statistics needs numbers, but {key!r} is {spec!r}. Use derive() to make some, "
                "such as a length or each channel's mean."
            )
    tallies = {key: _Tally() for key in keys}
    with contextlib.closing(chunks_of(units, parser, keys, "taking statistics")) as chunks:
        for chunk, context in chunks:
            for key, spec in specs.items() if len(chunk.rows) else ():
                own = context.of(key)
                tallies[key].add(_vectors(chunk.batch[key], spec, key in timed, own), own)
    if empty := [key for key, tally in tallies.items() if not tally.count]:
        raise ValueError(f"statistics found no value of {empty[0]!r} in {units.size} records")
    return {key: tally.result() for key, tally in tallies.items()}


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


class _Tally:
    def __init__(self) -> None:
        self.count = 0
        self._sample: list[tuple[NDArray[np.float64], NDArray[np.int64]]] = []  # rows, draws
        self._sampled = 0  # numbers
        self._highest_draw = np.iinfo(np.int64).max  # a row is sampled if its draw is no higher

    def add(self, rows: NDArray[np.float64], context: Context) -> None:
        if not len(rows):
            return
        mean = rows.mean(0)
        squares = np.square(rows - mean).sum(0)
        if not self.count:
            self._mean, self._squares = mean, squares
            self._min, self._max = rows.min(0), rows.max(0)
        elif mean.shape != self._mean.shape:
            problem = f"has the shape {mean.shape} from about here, but {self._mean.shape} before."
            raise context.error(0, problem, "Statistics need one shape.")
        else:
            # Chan's merging of two variances, which a large mean does not harm.
            shift, share = mean - self._mean, len(rows) / (self.count + len(rows))
            self._squares = self._squares + squares + np.square(shift) * self.count * share
            self._mean = self._mean + shift * share
            self._min = np.minimum(self._min, rows.min(0))
            self._max = np.maximum(self._max, rows.max(0))
        self._offer(rows, scramble(0, np.arange(self.count, self.count + len(rows))))
        self.count += len(rows)

    def _offer(self, rows: NDArray[np.float64], draws: NDArray[np.int64]) -> None:
        kept = draws <= self._highest_draw
        self._sample.append((rows[kept], draws[kept]))
        self._sampled += self._sample[-1][0].size
        if self._sampled > _EXACT_NUMBERS:
            sample, self._sample, self._sampled = self._sample, [], 0
            self._highest_draw //= 2
            while sample:
                self._offer(*sample.pop())

    def result(self) -> tuple[Any, ...]:
        """The count, mean, deviation, minimum, maximum, and the quantiles of 1% and 99%."""
        sample = np.concatenate([rows for rows, _ in self._sample])
        self._sample.clear()
        quantiles = np.quantile(sample, [0.01, 0.99], axis=0, overwrite_input=True)
        std = np.sqrt(self._squares / self.count)
        values = self._mean, std, self._min, self._max, *quantiles
        return self.count, *map(torch.tensor, values)
