"""The arguments of `windows`, as the timesteps that each feature takes around an anchor."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from tf2torch.order.permutation import Ids
from tf2torch.order.steps import divide_up
from tf2torch.runtime.arguments import integer
from tf2torch.schema.inference.survey import suggest
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import FeatureList, Spec, innermost
from tf2torch.shaping.lengths import require_timesteps

MASK = "mask"

Offsets = tuple[int, ...]
Pad = bool | Literal["edge"]


@dataclass(frozen=True)
class WindowShape:
    given: int | dict[str, list[int]]  # the size, or the offsets by key or prefix
    offsets: dict[str, Offsets | None]  # for each per-step key; None takes the anchor alone
    masks: dict[str, Offsets]
    stride: int
    pad: Pad
    where: str | None

    @classmethod
    def of(
        cls,
        schema: Schema,
        implied: Sequence[str],
        size: int | Mapping[str, Iterable[int]],
        stride: int,
        pad: Pad,
        keys: Iterable[str] | None,
        where: str | None,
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
        given: int | dict[str, list[int]]
        offsets: dict[str, Offsets | None]
        if isinstance(size, Mapping):
            given = {name: _as_offsets(name, value) for name, value in size.items()}
            offsets = dict.fromkeys([*implied, *(listed or ()), *flags])
            offsets |= _by_key(given, schema.specs)
            masks = {_mask_name(name, given): tuple(value) for name, value in given.items()}
        elif isinstance(size, (list, tuple, range)):
            raise TypeError(
                f"Offsets need the key or prefix they are for: windows({{KEY: {size}}})"
            )
        else:
            given = integer("size", size, 1)
            masks = {MASK: tuple(range(given))}
            offsets = dict.fromkeys([*(implied if listed is None else listed), *flags], masks[MASK])
        if not offsets or not masks:
            raise ValueError(
                "No feature is known to have steps. Name those that do with keys=[...]."
            )
        require_timesteps(schema, list(offsets), "cut into windows")
        if pad and (taken := masks.keys() & schema.specs.keys()):
            raise ValueError(
                f"pad={pad!r} adds {min(taken)!r}, but a feature has that name. Leave it out."
            )
        pad = "edge" if pad == "edge" else bool(pad)
        return cls(given, offsets, masks, integer("stride", stride, 1), pad, where)

    @property
    def first_anchor(self) -> int:
        """Anchors are multiples of the stride."""
        before = 0 if self.pad else max(0, *(-min(each) for each in self.masks.values()))
        return divide_up(before, self.stride) * self.stride

    @property
    def last_margin(self) -> int:
        """How many timesteps at a record's end cannot be anchors."""
        return 0 if self.pad else max(0, *map(max, self.masks.values()))

    def count_anchors(self, lengths: Ids) -> Ids:
        """In each record, before `where` is applied."""
        return divide_up(np.maximum(lengths - self.last_margin - self.first_anchor, 0), self.stride)

    def identity(self) -> dict[str, Any]:
        extent = {"size" if isinstance(self.given, int) else "offsets": self.given}
        return {**extent, "stride": self.stride, "pad": self.pad}


def _as_offsets(name: str, value: Iterable[int]) -> list[int]:
    try:
        offsets = [integer("an offset", offset) for offset in value]
    except TypeError:
        offsets = []
    if not isinstance(name, str) or not offsets:
        raise TypeError(
            f"windows takes a size, or keys each with some integer offsets such as range(-1, 1) or "
            f"[0], but {name!r} has {value!r}"
        )
    return offsets


def _mask_name(name: str, names: Collection[str]) -> str:
    """A prefix keeps its slash only where a key has the same name without one."""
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


def _by_key(given: dict[str, list[int]], specs: Mapping[str, Spec]) -> dict[str, Offsets]:
    """Where several names fit a key, the longest wins."""
    found: dict[str, Offsets] = {}
    for name in sorted(given, key=len):
        if not (matches := [name] if name in specs else _under(name, specs)):
            hint = suggest(name, specs)
            raise ValueError(f"windows names {name!r}, which fits no feature with steps. {hint}")
        found |= dict.fromkeys(matches, tuple(given[name]))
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
