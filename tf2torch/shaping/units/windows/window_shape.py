"""The arguments of `windows`, as the timesteps that each feature takes around an anchor."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from tf2torch.order.permutation import Ids, digest_of
from tf2torch.order.steps import divide_up
from tf2torch.runtime.arguments import integer, optional_integer
from tf2torch.runtime.callables import Portable
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.inference.survey import suggest
from tf2torch.schema.media.audio import Audio
from tf2torch.schema.media.timeline import Timeline
from tf2torch.schema.media.video import Video
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import FeatureList, Spec, innermost
from tf2torch.shaping.lengths import require_timesteps

MASK = "mask"

_LONGEST_LISTED = 64  # offsets, in a state

Offsets = tuple[int, ...]
# Which steps a key takes: those at some offsets from the anchor, or those that a function chooses,
# which goes by the name of its mask.
Rule = Offsets | str
Pad = bool | Literal["edge"]
Size = int | Mapping[str, Iterable[int] | Callable[..., Any] | None]


@dataclass(frozen=True)
class WindowShape:
    given: int | dict[str, Any]  # the size; or by key or prefix, offsets, "function" or None
    rules: dict[str, Rule | None]  # for each per-step key; None takes the anchor alone
    masks: dict[str, Rule]
    functions: dict[str, Portable]
    stride: int
    pad: Pad
    where: str | None
    per_record: int | None
    files: list[str]  # the per-step keys that are an `Audio` or a `Video`

    @classmethod
    def of(
        cls,
        schema: Schema,
        implied: Sequence[str],
        size: Size,
        stride: int,
        pad: Pad,
        keys: Iterable[str] | None,
        where: str | None,
        per_record: int | None,
    ) -> "WindowShape":
        """`implied` are the keys that are known to be per-step."""
        if schema.specs is None:
            raise ValueError("windows need parsed features, not features=bytes")
        if pad not in (True, False, "edge"):
            raise TypeError(f"pad must be True or False, or 'edge', not {pad!r}")
        if isinstance(keys, str):
            raise TypeError(f"keys must be a list of names, such as [{keys!r}]")
        listed = None if keys is None else _with_prefixes_expanded(keys, schema.specs)
        listed = listed and schema.named("keys", listed)
        flags = [] if where is None else _flags_key(schema, where)
        given: int | dict[str, Any]
        rules: dict[str, Rule | None]
        if isinstance(size, Mapping):
            by_name = {
                name: _as_rule(name, each, _mask_name(name, size)) for name, each in size.items()
            }
            given = {
                name: "function" if type(r) is str else r and list(r) for name, r in by_name.items()
            }
            masks = {_mask_name(name, size): rule for name, rule in by_name.items() if rule}
            functions = {
                _mask_name(name, size): Portable(f"the function for {name!r}", each)
                for name, each in size.items()
                if callable(each)
            }
            named = _by_key(by_name, schema.specs)
            rules = dict.fromkeys([*implied, *(listed or ()), *flags]) | named
            rules = {k: rule for k, rule in rules.items() if rule or k not in named or k in flags}
        elif isinstance(size, (list, tuple, range)) or callable(size):
            raise TypeError(
                f"Offsets need the key or prefix they are for: windows({{KEY: {size}}})"
            )
        else:
            given, functions = integer("size", size, 1), {}
            masks = {MASK: tuple(range(given))}
            timed = _default_keys(schema, implied) if listed is None else listed
            rules = dict.fromkeys([*timed, *flags], masks[MASK])
        if not rules or not masks:
            raise ValueError(
                "No feature is known to have steps. Name those that do with keys=[...]."
            )
        require_timesteps(schema, list(rules), "cut into windows")
        if pad and (taken := masks.keys() & schema.specs.keys()):
            raise ValueError(
                f"pad={pad!r} adds {min(taken)!r}, but a feature has that name. Leave it out."
            )
        pad, stride = "edge" if pad == "edge" else bool(pad), integer("stride", stride, 1)
        per_record = optional_integer("per_record", per_record, 1)
        files = [key for key in rules if isinstance(schema.specs[key], Timeline)]
        return cls(given, rules, masks, functions, stride, pad, where, per_record, files)

    @lazy
    def reach(self) -> tuple[int, int]:
        """The least and the greatest offset, 0 among them."""
        offsets = [0, *(n for rule in self.masks.values() if type(rule) is tuple for n in rule)]
        return min(offsets), max(offsets)

    @property
    def first_anchor(self) -> int:
        """Anchors are multiples of the stride."""
        before = 0 if self.pad else -self.reach[0]
        return divide_up(before, self.stride) * self.stride

    @property
    def last_margin(self) -> int:
        """How many timesteps at a record's end cannot be anchors."""
        return 0 if self.pad else self.reach[1]

    def count_anchors(self, lengths: Ids) -> Ids:
        """In each record, before `where` is applied."""
        return divide_up(np.maximum(lengths - self.last_margin - self.first_anchor, 0), self.stride)

    def identity(self) -> dict[str, Any]:
        given: Any = self.given
        if self.files and isinstance(given, dict):  # a second of audio has thousands of offsets
            given = {name: _shortened(value) for name, value in given.items()}
        extent = {"size" if isinstance(given, int) else "offsets": given}
        drawn = {"per_record": self.per_record} if self.per_record else {}
        return {**extent, "stride": self.stride, "pad": self.pad, **drawn}


def _default_keys(schema: Schema, implied: Sequence[str]) -> Sequence[str]:
    """For a plain size. An `Audio` beside a `Video` is its track, and stays whole."""
    given = schema.given or {}
    audio = [key for key, spec in given.items() if isinstance(spec, Audio)]
    if audio and implied and not any(isinstance(given.get(key), Video) for key in implied):
        raise ValueError(
            f"Both {audio[0]!r} and {implied[0]!r} have steps. Name those to cut, as in "
            f"keys=[{audio[0]!r}]."
        )
    return implied or audio


def _shortened(value: Any) -> Any:
    is_long = isinstance(value, list) and len(value) > _LONGEST_LISTED
    return digest_of(np.array(value, np.int64)) if is_long else value


def _as_rule(name: str, value: Any, mask: str) -> Rule | None:
    """None leaves it whole."""
    if value is None or callable(value):
        return value if value is None else mask
    try:
        if offsets := tuple(integer("an offset", offset) for offset in value):
            return offsets
    except TypeError:
        pass
    raise TypeError(
        "windows takes a size, or keys each with some integer offsets such as range(-1, 1) or "
        f"[0], a function, or None; but {name!r} has {value!r}"
    )


def _mask_name(name: str, names: Collection[str]) -> str:
    """A prefix keeps its slash only where a key has the same name without one."""
    if not isinstance(name, str):
        raise TypeError(f"windows takes a size, or keys each with some offsets, but not {name!r}")
    bare = name.rstrip("/")
    return f"{MASK}/{name if bare in names else bare}"


def _under(prefix: str, specs: Mapping[str, Spec]) -> list[str]:
    prefix = prefix.rstrip("/") + "/"
    return [key for key, spec in specs.items() if key.startswith(prefix) and spec.has_timesteps]


def _with_prefixes_expanded(names: Iterable[str], specs: Mapping[str, Spec]) -> list[str]:
    keys = []
    for name in names:
        keys += [name] if name in specs else _under(str(name), specs) or [name]
    return keys


def _by_key(given: dict[str, Rule | None], specs: Mapping[str, Spec]) -> dict[str, Rule | None]:
    """Where several names fit a key, the longest wins."""
    found: dict[str, Rule | None] = {}
    for name in sorted(given, key=len):
        if not (matches := [name] if name in specs else _under(name, specs)):
            hint = suggest(name, specs)
            raise ValueError(f"windows names {name!r}, which fits no feature with steps. {hint}")
        found |= dict.fromkeys(matches, given[name])
    return found


def _flags_key(schema: Schema, where: str) -> list[str]:
    if not isinstance(where, str):
        raise TypeError(
            f"where must be the name of a per-step bool feature, not {where!r}. "
            "Make one with derive()."
        )
    spec = (schema.specs or {})[schema.named("where", where)[0]]
    item = innermost(spec)
    dims = len(item.last_sizes()) + (item is not spec)
    if getattr(item, "dtype", torch.bool) != torch.bool or dims != 1:
        kind = "FeatureList" if isinstance(spec, FeatureList) else "VarLen"
        raise TypeError(
            f"where needs one bool for each step, but {where!r} is {spec!r}. Read it as "
            f"{kind}(torch.bool), or make such a feature with derive()."
        )
    return [where]
