"""A dataset of each kind of unit, and the check that an epoch has each unit once."""

import collections
import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch

from tests.support.documents import FEATURES, tokens_of
from tests.support.helpers import flat
from tf2torch import Seed, StepId, TFRecordDataset

ALL = {**FEATURES, "step": StepId(), "seed": Seed()}


class Kind(NamedTuple):
    shape: Callable  # a dataset of records -> the dataset to check
    expected: Callable  # the records' lengths -> the atoms that an epoch yields once each
    units: Callable  # a batch -> each row's atoms


def odd_or_first(dataset):
    return dataset.filter(lambda b: (b["n"] % 2 == 1) | (b["id"] == 0), keys=["n", "id"])


def kept(lengths):
    return [(n, length) for n, length in enumerate(lengths) if n % 2 or n == 0]


def flagged(dataset):
    return dataset.derive(lambda r: {"keep": r["tokens"] % 3 > 0}, keys=["tokens"])


def ended(dataset):
    return dataset.derive(
        lambda r: {"tokens": torch.cat([r["tokens"], 1000 * r["n"][None] + 1999])},
        keys=["tokens", "n"],
    )


def records(batch):
    return [[n] for n in batch["n"].tolist()]


def windows(batch):
    return [[tuple(row)] for row in batch["tokens"].tolist()]


def packed(batch):
    return [[token for token in row if token] for row in batch["tokens"].tolist()]


KINDS = {
    "filtered": Kind(odd_or_first, lambda lengths: [n for n, _ in kept(lengths)], records),
    "windows": Kind(
        lambda d: odd_or_first(d).windows({"tokens": [-1, 2]}, stride=2),
        lambda lengths: [
            (row[t - 1], row[t + 2])
            for row in itertools.starmap(tokens_of, kept(lengths))
            for t in range(2, len(row) - 2, 2)
        ],
        windows,
    ),
    "flagged windows": Kind(
        lambda d: flagged(d).windows({"tokens": [0, 1]}, pad="edge", where="keep"),
        lambda lengths: [
            (token, min(token + 1, row[-1]))
            for row in itertools.starmap(tokens_of, enumerate(lengths))
            for token in row
            if token % 3
        ],
        windows,
    ),
    "packs": Kind(
        lambda d: odd_or_first(d).pack("tokens", 5),
        lambda lengths: flat(itertools.starmap(tokens_of, kept(lengths))),
        packed,
    ),
    "whole packs": Kind(
        lambda d: ended(d).pack("tokens", 14, whole=True),
        lambda lengths: flat([*tokens_of(n, x), 1000 * n + 1999] for n, x in enumerate(lengths)),
        packed,
    ),
    "buckets": Kind(lambda d: d.bucket("tokens", 20), lambda lengths: range(len(lengths)), records),
}


def rows_of(kind, batches):
    return flat(KINDS[kind].units(batch) for batch in batches)


def assert_once_each(kind, lengths, rows, world):
    """Only where arithmetic forbids that are fewer than `world` units repeated."""
    distinct = collections.Counter(map(tuple, rows))
    assert sorted(flat(distinct)) == sorted(KINDS[kind].expected(lengths))
    assert len(rows) - len(distinct) < world
    return len(rows) - len(distinct)


LENGTHS = [(7 * n) % 13 for n in range(60)]


def shaped(kind, paths, **options):
    options = {"batch_size": None if kind == "buckets" else 4, "shuffle": True, **options}
    return KINDS[kind].shape(TFRecordDataset(paths, ALL, shuffle_buffer_mb=0.004, **options))
