"""`to_tfds`."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tf2torch.discovery.find import PathLike
from tf2torch.ranks.together import writing_all_alone
from tf2torch.runtime.arguments import megabytes
from tf2torch.runtime.meter import meter
from tf2torch.schema.specs import Spec, innermost
from tf2torch.schema.words import Lookup
from tf2torch.storage.access import Storage
from tf2torch.storage.paths import child
from tf2torch.tfds.saving import sources
from tf2torch.tfds.saving.declaring import can_declare, describe, leaf_of_spec
from tf2torch.tfds.saving.reading import Reading, is_class_name
from tf2torch.tfds.saving.split_writer import SplitEncoder, declare, glimpse
from tf2torch.tfds.saving.target import Target, merged
from tf2torch.tfds.tree import Leaf, flatten
from tf2torch.writer.encoder import naming
from tf2torch.writer.shards import Output
from tf2torch.writer.tfrecord_writer import specs_of

_SAMPLE_ROWS, _SAMPLE_BYTES = 256, 64 << 20


def to_tfds(
    source: Iterable[Any],
    folder: PathLike,
    split: str,
    *,
    features: Mapping[str, Any] | None = None,
    shard_mb: float = 256,
    storage_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Writes a split that `from_tfds` and TFDS itself read, and returns the paths of its shards.

    Shapes and dtypes are kept. The split appears whole, in place of an older one of its name.

    >>> to_tfds(({"x": x, "label": y} for x, y in torch_dataset), "data/digits/1.0.0", "train")

    Args:
        source: A `TFRecordDataset`, whose units become the records and which all ranks write
            together; or any iterable of dicts. A list of dicts inside one is RLDS's `steps`.
        folder: A version's folder, or a URL. It may have other splits with the same features.
        split: The split's name.
        features: Specs for some keys, such as "steps/image", whose values do not say enough:
            `Image()` to store PNGs or files' bytes, `Lookup(names)` for class names, or sizes that
            vary.
        shard_mb: The most that one file holds.
        storage_options: For fsspec.
    """
    if not isinstance(split, str) or not re.fullmatch(r"[\w-]+", split, re.ASCII) or split == "all":
        raise ValueError(
            f"split must be a name of letters and digits, such as 'train', not {split!r}"
        )
    storage, reading = Storage(storage_options), Reading(source)
    specs = {**reading.labels, **specs_of(features)}
    target = Target(folder, split, storage, {**reading.class_names, **_class_names(specs)})
    path, shard_bytes = child(target.path, target.stem), megabytes("shard_mb", shard_mb)
    output = Output(path, None, shard_bytes, reading.is_divided, storage)
    try:
        with (
            writing_all_alone(),
            contextlib.closing(reading.batches()) as batches,
            meter("writing", reading.total) as advance,
        ):
            sample = _sample_of(batches)
            encoder = _encoder_for(sample, specs, reading.inherited, target, output)
            for batch in itertools.chain((sample.pop(0) for _ in range(len(sample))), batches):
                output.add(*encoder.encode(batch))
                advance(reading.progress_of(batch))
    except BaseException as error:
        output.discard(error)
        raise
    return output.close(encoder.leaves, target.described)


def _class_names(specs: Mapping[str, Spec]) -> dict[str, list[str]]:
    leaves = {key: innermost(spec) for key, spec in specs.items()}
    lookups = {
        key: leaf.vocabulary.words for key, leaf in leaves.items() if isinstance(leaf, Lookup)
    }
    names = {key: [word.decode() for word in words] for key, words in lookups.items()}
    for key, own in names.items():
        if odd := [name for name in own if not is_class_name(name)]:
            raise ValueError(
                f"TFDS stores class names as trimmed lines, so {key!r} cannot have {odd[0]!r}"
            )
    return names


def _sample_of(batches: Iterator[sources.Batch]) -> list[sources.Batch]:
    sample, rows, size = [], 0, 0
    while rows < _SAMPLE_ROWS and size < _SAMPLE_BYTES and (batch := next(batches, None)):
        sample.append(batch)
        rows, size = rows + batch.rows, size + sources.size_of(batch.columns)
    return sample


def _encoder_for(
    sample: list[sources.Batch],
    specs: Mapping[str, Spec],
    inherited: Mapping[str, Leaf],
    target: Target,
    output: Output,
) -> SplitEncoder:
    if (existing := target.existing()) is not None:
        leaves = {leaf.key: leaf for leaf in flatten(existing)}
        is_ours = (
            all(map(can_declare, leaves.values())) and describe([*leaves.values()]) == existing
        )
        for key in specs.keys() & leaves.keys():
            with naming(key):
                wanted = leaf_of_spec(key, leaves[key].dataset, specs[key])
            leaves[key] = merged([{key: leaves[key]}, {key: wanted}])[key]
        open_keys = leaves.keys() - specs.keys() if is_ours else set()
        return SplitEncoder(leaves, open_keys, specs, is_bound=True)
    own = glimpse(sample, {*specs, *inherited})
    if output.together:
        leaves = output.together.decide(own, lambda each: declare(each, specs, inherited))
    else:
        leaves = declare([own], specs, inherited)
    return SplitEncoder(leaves, leaves.keys() - specs.keys() - inherited.keys(), specs)
