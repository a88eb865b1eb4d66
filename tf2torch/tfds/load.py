"""`from_tfds`."""

import functools
from collections.abc import Iterable
from typing import Any

from tf2torch.dataset.opening import KnownFiles
from tf2torch.dataset.tfrecord_dataset import TFRecordDataset
from tf2torch.discovery.find import PathLike, present_shards
from tf2torch.discovery.shard_sets import Missing
from tf2torch.formats.dispatch import store_type
from tf2torch.formats.sample import sample_records
from tf2torch.schema.inference.survey import Survey, suggest
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.tfds.described import class_names_of, leaves_of
from tf2torch.tfds.folder import Folder
from tf2torch.tfds.overrides import specs_of
from tf2torch.tfds.slices import pick, spell_shards
from tf2torch.tfds.tree import Leaf, is_under

_MOST_RUNS = 8  # of shards, in the advice of an error


class TFDSDataset(TFRecordDataset):
    class_names: dict[str, list[str]]
    declared: list[Leaf]  # what `to_tfds` declares again


def from_tfds(
    folder: PathLike,
    split: str,
    *,
    select: str | Iterable[str] | None = None,
    **dataset_options: Any,
) -> TFDSDataset:
    """A `TFRecordDataset` over a dataset that TFDS prepared, read in place without TensorFlow.

    Keys are flat, such as "steps/observation/image". `class_names` on the result maps each
    label's key to its names.

    >>> from_tfds("~/tensorflow_datasets/cifar10", "train[:90%]", batch_size=256, shuffle=True)

    Args:
        folder: The dataset's folder, a config's, or a version's.
        split: In TFDS's syntax, such as "train[:10%]" or "train+test".
        select: Keys, or prefixes such as "steps/observation". Nothing else is decoded.
        dataset_options: Those of `TFRecordDataset`. A `features` dict replaces the specs of the
            keys that it names; an `Image` or a `Mask` there also applies to each frame of a
            sequence, and keeps a declared depth. Computed specs, such as `RecordId()`, are added.
    """
    retry_seconds = dataset_options.get("retry_seconds", 300)
    storage = Storage(dataset_options.get("storage_options"), retry_seconds=retry_seconds)
    found = Folder(folder, storage)
    known = _files(found, split)
    skip = dataset_options.get("on_error") == "skip"
    survey = functools.cache(lambda: Survey(sample_records(known.files, storage, skip)))
    overrides = dataset_options.pop("features", None) or {}
    leaves = _selected(leaves_of(found, survey), select)
    features: Any = bytes if overrides is bytes else specs_of(leaves, overrides, survey)

    timed = [leaf for leaf in leaves if leaf.dataset] or [x for x in leaves if x.lengths]
    keys = [leaf.key for leaf in timed if features is not bytes and leaf.key in features]
    dataset = TFDSDataset(known._replace(timestep_keys=keys), features, **dataset_options)
    dataset.class_names, dataset.declared = class_names_of(found, leaves), leaves
    return dataset


def _files(folder: Folder, split: str) -> KnownFiles:
    def stat_all(paths: list[str]) -> list[DataFile]:
        found = present_shards(paths, folder.storage)
        if found.missing:
            raise _missing_error(folder, found.missing[0])
        return found.files

    @functools.cache
    def counts_of(name: str) -> list[int]:
        listed = folder.splits[name]
        if listed.counts is not None:
            return listed.counts
        files = stat_all(listed.paths)
        store = store_type(files, folder.storage)(files, folder.storage, False, None)
        counted: list[int] = store.counts.tolist()
        return counted

    picked = list(pick(split, folder.splits, counts_of))
    if not picked:
        raise ValueError(f"The split {split!r} holds no records")
    shards = {key: n for n, key in enumerate(dict.fromkeys(entry[:2] for entry in picked))}
    counts = [counts_of(name)[shard] for name, shard in shards]
    pieces = [(shards[name, shard], first, count) for name, shard, first, count in picked]
    whole = pieces == [(number, 0, count) for number, count in enumerate(counts)]
    files = stat_all([folder.splits[name].paths[shard] for name, shard in shards])
    return KnownFiles(files, counts, None if whole else pieces)


def _missing_error(folder: Folder, missing: Missing) -> FileNotFoundError:
    name, split = next(item for item in folder.splits.items() if missing.paths[0] in item[1].paths)
    here = {file.path for file in present_shards(split.paths, folder.storage).files}
    advice = "Download or restore what dataset_info.json lists, or prepare the dataset again."
    if here and split.counts:
        runs = spell_shards(name, [path in here for path in split.paths]).split("+")
        part = "what is here" if len(runs) <= _MOST_RUNS else "some of what is here"
        advice += f" To read {part}, pass the split {'+'.join(runs[:_MOST_RUNS])!r}."
    return FileNotFoundError(f"{missing}. {advice}")


def _selected(leaves: list[Leaf], select: str | Iterable[str] | None) -> list[Leaf]:
    if select is None:
        return leaves
    prefixes = [select] if isinstance(select, str) else list(select)
    keys = [leaf.key for leaf in leaves]
    selected = set()
    for prefix in prefixes:
        # "image" can stand beside "image/id"; the key itself wins, and "image/" means the others.
        matches = [prefix] if prefix in keys else [key for key in keys if is_under(key, prefix)]
        if not matches:
            raise ValueError(
                f"select names {prefix!r}, which is no feature. {suggest(prefix, keys)}"
            )
        selected.update(matches)
    return [leaf for leaf in leaves if leaf.key in selected]
