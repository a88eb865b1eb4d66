"""A dataset of each kind of unit, and the check that an epoch has each unit once."""

import collections
import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch

from tests.support.documents import FEATURES, tokens_of
from tests.support.helpers import flat
from tf2torch import Audio, Payload, RecordId, Seed, StepId, TFRecordDataset, Video, parse

ALL = {**FEATURES, "step": StepId(), "seed": Seed()}


class Kind(NamedTuple):
    shape: Callable  # a dataset of records -> the dataset to check
    expected: Callable  # the records' lengths -> the atoms that an epoch yields once each
    units: Callable  # a batch -> each row's atoms
    # Where an epoch draws its units, an atom is a pair, and only its first part is as expected.
    is_drawn: bool = False
    features: dict = ALL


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


def copies(batch):
    """A third of the records come twice, a third in half of the epochs, and a third never."""
    pairs = zip(batch["n"].tolist(), batch["seed"].tolist(), strict=True)
    return [[(-1 if n % 3 else n, seed)] for n, seed in pairs]


def resampled(dataset, counts=(2, 0.5, 0)):
    return dataset.resample(lambda b: torch.tensor(counts)[b["n"] % 3], keys="n")


def anchors(batch):
    rows = zip(batch["n"].tolist(), batch["step"].tolist(), batch["tokens"].tolist(), strict=True)
    return [
        [(n, step)] if first == tokens_of(n, step + 1)[-1] else [] for n, step, (first,) in rows
    ]


def later(anchor, length, seed):
    return torch.stack([anchor, anchor + seed % (length - anchor)], 1)


def goals(batch):
    rows = batch["tokens"].tolist()
    return [[(now, goal)] if 0 <= goal - now < 13 else [] for now, goal in rows]


def halved(dataset):
    return dataset.derive(lambda r: {"half": -r["tokens"][1::2]}, keys="tokens")


def paired(batch):
    return [
        [token for token in row if token]
        for row in torch.cat([batch["tokens"], batch["half"]], 1).tolist()
    ]


def from_payload(record):
    return {key: value[0] for key, value in parse([record["whole"]], {"n": ALL["n"]}).items()}


def all_tokens(lengths):
    return flat(itertools.starmap(tokens_of, enumerate(lengths)))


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
    "stated buckets": Kind(
        lambda d: d.derive(lambda r: {"size": 9 - r["n"] % 7}, keys="n").bucket("size", 20),
        lambda lengths: range(len(lengths)),
        records,
    ),
    "copies": Kind(
        resampled,
        lambda lengths: [*range(0, len(lengths), 3)] * 2 + [-1] * round(len(lengths[1::3]) / 2),
        copies,
        is_drawn=True,
    ),
    "drawn windows": Kind(
        lambda d: d.windows({"tokens": [0]}, per_record=2),
        lambda lengths: flat([n] * min(2, length) for n, length in enumerate(lengths)),
        anchors,
        is_drawn=True,
    ),
    "chosen steps": Kind(lambda d: d.windows({"tokens": later}), all_tokens, goals, is_drawn=True),
    "paired packs": Kind(
        lambda d: halved(d).pack({"tokens": 14, "half": 6}),
        lambda lengths: [*all_tokens(lengths), *(-t for t in all_tokens(lengths) if t % 2)],
        paired,
    ),
    "payloads": Kind(
        lambda d: odd_or_first(d.derive(from_payload, keys="whole")),
        lambda lengths: [n for n, _ in kept(lengths)],
        records,
        features={"whole": Payload(), "id": RecordId(), "seed": Seed()},
    ),
    "audio windows": Kind(
        lambda d: d.windows(3, stride=3, pad=True),
        all_tokens,
        lambda batch: packed({"tokens": (batch["audio"] * 2**17).long()}),
        features={"audio": Audio(), "seed": Seed()},
    ),
    "copies of video clips": Kind(
        lambda d: resampled(d, (2, 1, 0)).windows({"video": [0, 0]}, per_record=1),
        lambda lengths: flat([(n, True)] * (2 - n % 3) for n in range(len(lengths))),
        lambda b: [
            [((int(n), bool((clip == step).all())), int(seed))]
            for n, clip, step, seed in zip(b["n"], b["video"], b["step"], b["seed"], strict=True)
        ],
        is_drawn=True,
        features={**ALL, "video": Video()},
    ),
}
WITH_MEDIA = ["audio windows", "copies of video clips"]


def rows_of(kind, batches):
    return flat(KINDS[kind].units(batch) for batch in batches)


def assert_once_each(kind, lengths, rows, world):
    """Only where arithmetic forbids that are fewer than `world` units repeated."""
    distinct = collections.Counter(map(tuple, rows))
    atoms = [atom[0] if KINDS[kind].is_drawn else atom for atom in flat(distinct)]
    assert sorted(atoms) == sorted(KINDS[kind].expected(lengths))
    assert len(rows) - len(distinct) < world
    return len(rows) - len(distinct)


LENGTHS = [(7 * n) % 13 for n in range(60)]


def shaped(kind, paths, **options):
    size = None if "buckets" in kind else 4
    options = {"batch_size": size, "shuffle": True, "shuffle_buffer_mb": 0.004, **options}
    return KINDS[kind].shape(TFRecordDataset(paths, KINDS[kind].features, **options))
