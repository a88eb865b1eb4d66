"""Settles the features of a split that is being written, and encodes its batches by them."""

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import tf2torch.tfds.saving.storing  # noqa: F401
from tf2torch.native import Kind
from tf2torch.schema.encode import refuse, within
from tf2torch.schema.image.codecs import BadImageError, EncodedImage
from tf2torch.schema.specs import Spec, innermost
from tf2torch.schema.words import Lookup
from tf2torch.tfds.features import spec_of
from tf2torch.tfds.saving.declaring import leaf_for, leaf_of_spec, loosened, seen_in
from tf2torch.tfds.saving.observing import Seen, observe
from tf2torch.tfds.saving.sources import Batch
from tf2torch.tfds.tree import Leaf, is_under
from tf2torch.writer.backwards import flatten
from tf2torch.writer.columns import column_of, split
from tf2torch.writer.encoder import Encoder, Frames, naming

# Of a rank's first records: what each key's values are like, and the keys of lists of dicts.
Glimpse = tuple[dict[str, Seen | None], set[str]]


def glimpse(sample: Sequence[Batch], known: set[str]) -> Glimpse:
    """The keys that are `known` are not looked at."""
    found: dict[str, Seen | None] = {}
    datasets, first_row = set().union(*(batch.datasets for batch in sample)), 0
    for batch in sample:
        for key, rows in batch.columns.items():
            with naming(key, first_row):
                depth = bool(_dataset_of(key, datasets))
                found[key] = None if key in known else observe(rows, depth, found.get(key))
        first_row += batch.rows
    return found, datasets


def _dataset_of(key: str, datasets: set[str]) -> str:
    return min((name for name in datasets if is_under(key, name)), key=len, default="")


def declare(
    glimpses: Sequence[Glimpse], specs: Mapping[str, Spec], inherited: Mapping[str, Leaf]
) -> dict[str, Leaf]:
    """Each key's leaf: by the user's spec, or as its source declared it, or as its values look."""
    datasets = set().union(*(names for _, names in glimpses))
    keys = dict.fromkeys(key for found, _ in glimpses for key in found)
    leaves = {}
    for key in [*(key for key in keys if key not in datasets or key in inherited), *specs]:
        with naming(key):
            dataset, seen = _dataset_of(key, datasets), [found.get(key) for found, _ in glimpses]
            if key in specs:
                leaves[key] = leaf_of_spec(key, dataset, specs[key])
            elif key in inherited:
                leaves[key] = inherited[key]
            elif any(seen):
                leaves[key] = leaf_for(
                    key, dataset, functools.reduce(Seen.merged, filter(None, seen))
                )
            else:
                raise ValueError(
                    "it is empty in all of the first records, so its type is unknown. Give it a "
                    "spec in features=, such as VarLen(torch.int64)"
                )
    return leaves


class SplitEncoder:
    """The sizes of the `open_keys` may still turn out to vary. It `is_bound` by other splits."""

    def __init__(
        self,
        leaves: dict[str, Leaf],
        open_keys: set[str],
        given: Mapping[str, Spec],
        is_bound: bool = False,
    ) -> None:
        self.leaves, self._open_keys, self._is_bound, self._rows = leaves, open_keys, is_bound, 0
        self._given = {key: innermost(spec) for key, spec in given.items()}
        self._encoder = Encoder({key: _spec_for(leaf) for key, leaf in leaves.items()})

    def encode(self, batch: Batch) -> Frames:
        columns = dict(batch.columns)
        for key, leaf in self.leaves.items():
            if leaf.dataset and not any(k.startswith(f"{leaf.dataset}/") for k in batch.columns):
                columns.setdefault(key, [[]] * batch.rows)  # no record of this batch has a step
        for key in columns.keys() - self.leaves.keys():
            with naming(key, self._rows):
                if not any(key == leaf.dataset for leaf in self.leaves.values()):
                    raise ValueError("the earlier records, or the folder's other splits, lack it")
            del columns[key]
        for key, leaf in self.leaves.items():
            with naming(key, self._rows):
                if key not in columns:
                    raise ValueError("it is missing, but TFDS needs it in every record")
                if isinstance(words := self._given.get(key), Lookup):
                    columns[key] = _numbered(columns[key], words, len(leaf.lengths))
                elif leaf.kind == "ClassLabel":
                    _require_classes(columns[key], int(leaf.options.get("num_classes") or 2**63))
                elif leaf.is_image:
                    columns[key] = _readable_by_tfds(columns[key])
                elif key in self._open_keys:
                    self._loosen(leaf, columns[key])
        self._require_equal_steps(columns)
        frames = self._encoder.batch(columns, self._rows)
        self._rows += batch.rows
        return frames

    def _loosen(self, leaf: Leaf, rows: Any) -> None:
        if not (before := seen_in(leaf)):
            return

        def widened(some: Any) -> Leaf | None:
            seen = observe(some, before.depth, before) or before
            return loosened(leaf, seen.shape) if seen.depth == before.depth else None

        if (wider := widened(rows)) is None:
            sizes = tuple(
                f"size {n}" if len(leaf.shape) > 1 else -1 for n in range(len(leaf.shape))
            )
            row = next(n for n in range(len(rows)) if not widened(rows[: n + 1]))
            others = "the folder's other splits" if self._is_bound else "the first records"
            advice = "Write all splits in a new folder, with" if self._is_bound else "Give it"
            error = ValueError(
                f"its shape varies more than in {others}, which had {leaf.shape}. {advice} a spec "
                f"in features=, such as Raw(torch.{leaf.dtype}, {sizes})"
            )
            refuse(np.arange(len(rows)) == row, error)
        elif wider is not leaf:
            self.leaves[leaf.key] = wider
            self._encoder.specs = {**self._encoder.specs, leaf.key: _spec_for(wider)}

    def _require_equal_steps(self, columns: dict[str, Any]) -> None:
        firsts: dict[str, tuple[str, Any]] = {}
        for key, leaf in self.leaves.items():
            with naming(key, self._rows):
                if leaf.dataset and len(own := np.diff(_offsets_of(columns[key]))):
                    other, theirs = firsts.setdefault(leaf.dataset, (key, own))
                    error = ValueError(f"it has another number of steps than {other!r}")
                    refuse(own != theirs if len(own) == len(theirs) else own[:0], error)


def _offsets_of(rows: Any) -> Any:
    if isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return np.cumsum([0, *map(len, rows)])
    return split(rows)[1]


def _spec_for(leaf: Leaf) -> Spec:
    if (spec := spec_of(leaf)) is None:
        raise TypeError(f"Cannot write feature {leaf.key!r}: it is a {leaf.kind} of {leaf.shape}")
    return spec


def _require_classes(rows: Any, count: int) -> None:
    if (flat := column_of(rows)).kind == Kind.INT64:
        with within(flat.steps if flat.steps is not None else 1), within(flat.edges):
            error = ValueError(f"it is a label, so it must be below {count}, or -1 for none")
            refuse((flat.values < -1) | (flat.values > count - 1), error)


def _readable_by_tfds(images: Any) -> Any:
    """A file that is neither a JPEG nor a PNG is opened, and so will be stored as a PNG."""
    if isinstance(images, list):
        return list(map(_readable_by_tfds, images))
    if isinstance(images, bytes) and not images.startswith((b"\xff\xd8", b"\x89PNG")):
        with contextlib.suppress(BadImageError):  # the encoder says which row it is in
            return EncodedImage(images).opened()
    return images


def _numbered(rows: Any, words: Lookup, depth: int) -> Any:
    """A class label is stored as its number, whether it is given as that or by name."""
    if depth:
        items, offsets = split(rows)
        with within(offsets):
            numbers = _numbered(items, words, depth - 1)
        return [numbers[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]
    flat = flatten(words, rows)
    known = iter(map(words.vocabulary.native.number_of, flat.values))
    return [next(known) if count else -1 for count in np.diff(flat.all_edges).tolist()]
