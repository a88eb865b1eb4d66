"""The source that `to_tfds` is given: how to read it, and what it says of its features."""

from collections.abc import Mapping
from typing import Any

from tf2torch.dataset.base import BaseDataset, refuse_own_iter
from tf2torch.dataset.in_bulk import in_batches, is_padded, source_of
from tf2torch.dataset.tfrecord_dataset import TFRecordDataset
from tf2torch.runtime.launchers import rank_among_several, world_of_job
from tf2torch.runtime.sized import length_or_none
from tf2torch.schema.specs import Fixed, Spec, innermost
from tf2torch.schema.words import Lookup
from tf2torch.tfds.features import spec_of
from tf2torch.tfds.saving import sources
from tf2torch.tfds.saving.declaring import can_declare
from tf2torch.tfds.tree import Leaf


def is_class_name(name: str) -> bool:
    """TFDS stores them as trimmed lines."""
    return name == name.strip() and len(name.splitlines()) == 1 and "\ufffd" not in name


def _is_label(spec: Spec) -> bool:
    if not isinstance(spec, Lookup) or spec.vocabulary.buckets:
        return False
    words = spec.vocabulary.words
    is_in_range = spec.default is None or -1 <= spec.default < len(words)
    return is_in_range and all(is_class_name(word.decode(errors="replace")) for word in words)


class Reading:
    def __init__(self, source: Any) -> None:
        self.inherited: dict[str, Leaf] = {}
        self.class_names: dict[str, list[str]] = {}
        self.labels: dict[str, Spec] = {}  # the `Lookup`s that give class names
        self.is_divided, self._datasets = False, set[str]()
        refuse_own_iter(source, "to_tfds")
        self._is_ours = isinstance(source, TFRecordDataset)
        if self._is_ours:
            source = self._once_each(source)
            self._inherit(source)
        elif isinstance(source, (BaseDataset, Mapping)) or hasattr(source, "sampler"):
            raise TypeError(
                f"to_tfds takes a TFRecordDataset or single records, not a {type(source).__name__},"
                " whose items may be batches. Pass its dataset, or a generator of its records."
            )
        self._source, self.total = source, length_or_none(source)

    def _once_each(self, dataset: Any) -> Any:
        source, options = source_of(dataset), dict[str, Any](even=False, drop_last=False)
        source.refuse_doubt()
        shares = source.count_shares() or 1
        self.is_divided = shares > 1
        if shares > world_of_job():
            raise ValueError(
                f"The dataset is divided among {shares} ranks, but this job has {world_of_job()}. "
                "To write all of it here, use dataset.with_options(rank=0, world_size=1)."
            )
        if self.is_divided:  # tensor-parallel partners would otherwise write the same records
            options |= {"rank": rank_among_several(), "world_size": world_of_job()}
        if is_padded(source) and not (source.transforms() or source.yields_buckets):
            options["batch_size"] = None  # a record must not keep its batch's padding
        return in_batches(dataset, **options)

    def _inherit(self, dataset: Any) -> None:
        """Keeps the declarations of a TFDS source, for the values that come as they were stored."""
        source, declared = source_of(dataset), getattr(dataset, "declared", [])
        self._datasets = {leaf.dataset for leaf in declared if leaf.dataset}
        if source.transforms():
            return
        self.labels = {
            k: spec for k, spec in (source.schema.specs or {}).items() if _is_label(spec)
        }
        for leaf in filter(can_declare, declared):
            spec = (source.schema.specs or {}).get(leaf.key)
            is_file = leaf.is_image and spec and innermost(spec) == Fixed(bytes)
            if is_file or (not leaf.is_image and spec == spec_of(leaf)):
                self.inherited[leaf.key] = leaf
        self.class_names = {
            k: v for k, v in getattr(dataset, "class_names", {}).items() if k in self.inherited
        }

    def batches(self) -> Any:
        if self._is_ours:
            return sources.of_dataset(self._source, self._datasets)
        source = self._source
        # What is only indexed need not raise at its end.
        if self.total is not None and not hasattr(source, "__iter__"):
            source = map(source.__getitem__, range(self.total))
        return sources.of_records(source)

    def progress_of(self, batch: sources.Batch) -> int:
        """In the units of `total`."""
        return 1 if self._is_ours and not source_of(self._source).yields_records else batch.rows
