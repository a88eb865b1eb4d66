"""Checks that the members of a mixture, though their features differ, yield the same things."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from tf2torch.engine.sources.pipeline import Pipeline
from tf2torch.schema.batch.nest import Path, walk
from tf2torch.schema.media.audio import Audio
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.specs import innermost

_ADVICE = (
    "Make them agree with their specs, such as Image(size=...), or with a transform for each that "
    "returns the same keys, dtypes and shapes, as to_padded(length=...) does."
)


def require_same_options(members: list[Pipeline[Any]]) -> None:
    for name, read in [("batch_size", "batch_size"), ("(rank, world_size)", "ranks.given")]:
        first, *others = (operator.attrgetter(read)(member.options) for member in members)
        for number, own in enumerate(others, 1):
            if own != first:
                raise ValueError(
                    f"The datasets must agree on {name}, but datasets[0] has {first} and "
                    f"datasets[{number}] has {own}. Give them the same arguments."
                )


def require_same_rates(members: list[Pipeline[Any]]) -> None:
    """A batch does not show its rate."""
    rates: dict[str, int | None] = {}
    for number, member in enumerate(members):
        for key, spec in (member.schema.specs or {}).items():
            if (
                isinstance(sound := innermost(spec), Audio)
                and (first := rates.setdefault(key, sound.sample_rate)) != sound.sample_rate
            ):
                raise ValueError(
                    f"The datasets must agree on the sample rate of {key!r}, but it is {first} in "
                    f"one and {sound.sample_rate} in datasets[{number}]. Give all Audio({first})."
                )


class Agreement:
    def __init__(self) -> None:
        self._first: tuple[int, dict[Path, str]] | None = None  # a member, and what it yielded

    def check(self, number: int, item: Any, is_batch: bool, pads: Mapping[str, Any]) -> None:
        """Raises if this member's item is unlike that of the first member that was seen."""
        forms = {}

        def note(found: Sequence[Any], path: Path) -> None:
            is_padded = bool(path) and pads.get(path[0]) is not None
            forms[path] = _form(found[0], with_sizes=is_batch and not is_padded)

        walk(note, [item], columns=True)
        other, theirs = self._first = self._first or (number, forms)
        for path in {**theirs, **forms} if other != number else ():
            if theirs.get(path) != forms.get(path):
                name = f"feature {'/'.join(map(str, path))!r}" if path else "an item"
                raise ValueError(
                    f"The datasets must agree on what they yield, but {name} is "
                    f"{theirs.get(path, 'missing')} in datasets[{other}] and "
                    f"{forms.get(path, 'missing')} in datasets[{number}]. {_ADVICE}"
                )


def _form(value: Any, with_sizes: bool) -> str:
    if not isinstance(value, (Tensor, Ragged)):
        return f"a {type(value).__name__}"
    kind = f"a {type(value).__name__} of {value.dtype}"
    if with_sizes:
        return f"{kind} with rows of shape {tuple(value.shape[1:])}"
    return f"{kind} with {len(value.shape)} dimension(s)"
