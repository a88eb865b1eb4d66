"""What every dataset that is made from records offers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from tf2torch.dataset.base import BaseDataset
from tf2torch.dataset.engine import TaskSource
from tf2torch.dataset.pipeline import Pipeline
from tf2torch.dataset.view import RecordView
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import Spec

_SHAPING = ("subset", "filter", "random_split", "derive", "statistics", "windows", "pack", "bucket")
_MOST_SHOWN = 12


class ParsedDataset(BaseDataset):
    """`name` is the calls that made it, and `schema` what it reads."""

    def __init__(self, source: TaskSource[Any], name: str, schema: Schema) -> None:
        super().__init__(source)
        self._source, self._name, self._schema = source, name, schema

    @property
    def batch_size(self) -> int | None:
        return None if self._source.yields_buckets else self._source.options.batch_size

    @property
    def features(self) -> dict[str, Spec] | type[bytes]:
        """The specs of all but derived features, which another dataset accepts as `features`."""
        return bytes if self._schema.given is None else dict(self._schema.given)

    @lazy
    def records(self) -> RecordView:
        """A map-style `Dataset` of the same data, for samplers."""
        if not isinstance(self._source, Pipeline) or self._source.yields_buckets:
            raise TypeError(
                "records needs units that can be looked up one by one. Take it from a dataset with "
                "index=True, before any bucket() or mix()."
            )
        return RecordView(self._source, self.__tf2torch__)

    def __getitem__(self, index: Any) -> NoReturn:
        raise NotImplementedError(
            "This dataset is iterated, so it has no dataset[i], which torch's Subset and "
            "random_split need. Use its own subset() or random_split(), or dataset.records[i]."
        )

    def state_dict(self) -> dict[str, Any]:
        """The position of the latest iteration, for torchdata's `StatefulDataLoader`."""
        return self.__tf2torch__.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration, and only that one, continue from `state`."""
        self.__tf2torch__.load_state_dict(state)

    def __repr__(self) -> str:
        lines = [f"  {key}: {spec!r:.100}" for key, spec in (self._schema.specs or {}).items()]
        if len(lines) > _MOST_SHOWN + 1:
            lines[_MOST_SHOWN:] = [f"  and {len(lines) - _MOST_SHOWN} more in .features"]
        return "\n".join([f"{self._name}: {self._source.summary()}", *lines])

    if not TYPE_CHECKING:  # where it would excuse any misspelt name

        def __getattr__(self, name: str) -> Any:
            advice = ""
            if name in _SHAPING:
                advice = (
                    ". Call subset, filter, random_split, derive and statistics first, then one of "
                    "windows, pack and bucket, and then mix"
                )
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute {name!r}{advice}"
            )
