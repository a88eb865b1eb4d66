"""A position in training, and its saved form."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass
from typing import Any

from tf2torch.order.shuffle import Grouping, Shuffle

VERSION = 1

# Keys that only some kinds of dataset save. Where this one saves none, the state must have none.
_KINDS = ("fingerprint", "subset", "resample", "windows", "packs", "buckets", "sources", "source")

_COUNTS = {"records": "count of records", "files": "count of files"}

# Of a block and of a lot, by mode.
_LEAST_SIZES = {"none": (0, 0), "global": (0, 0), "block": (0, 1), "runs": (1, 1)}

_FLAGS = ("is_staggered", "splits_clusters", "ramps")  # of a shuffle, saved only where true

# One (world size, batch size, steps taken) for each shape that the run has had.
History = tuple[tuple[int, int, int], ...]


@dataclass(frozen=True)
class Position:
    epoch: int = 0
    history: History = ()
    # One for each member of a mixture, or just one. None until a loaded state fixes them.
    shuffles: tuple[Shuffle, ...] | None = None
    # The epoch in which an endless tf.data pipeline began.
    origin: int = 0
    # All ranks of a mixture draw the same members in a step. Only a loaded state asks for that.
    is_in_lockstep: bool = False

    @property
    def is_within_epoch(self) -> bool:
        return bool(self.history)


def save_state(identity: Mapping[str, Any], position: Position) -> dict[str, Any]:
    """`identity` is what must be the same for the position to mean the same records."""
    return {
        "version": VERSION,
        **copy.deepcopy(dict(identity)),
        "shuffles": list(map(_save_shuffle, position.shuffles or ())),
        "epoch": position.epoch,
        "history": [list(entry) for entry in position.history],
    }


def _save_shuffle(shuffle: Shuffle) -> dict[str, Any]:
    # Format 1 calls a lot a "window", and a run's length a "block" too.
    saved: dict[str, Any] = {"mode": shuffle.mode, "block": shuffle.block, "window": shuffle.lot}
    saved |= {"lanes": shuffle.lanes, **{flag: True for flag in _FLAGS if getattr(shuffle, flag)}}
    return saved | (
        {} if shuffle.grouping == Grouping() else {"grouping": asdict(shuffle.grouping)}
    )


def _load_shuffle(saved: Mapping[str, Any]) -> Shuffle:
    numbers = saved["mode"], saved["block"], saved["window"], saved["lanes"]
    flags: dict[str, Any] = {flag: saved.get(flag) is True for flag in _FLAGS}
    return Shuffle(*numbers, **flags, grouping=Grouping(**saved.get("grouping", {})))


def load_state(identity: Mapping[str, Any], state: Mapping[str, Any]) -> Position:
    if not isinstance(state, Mapping):
        raise TypeError(f"the state must be a dict from state_dict(), not {type(state).__name__}")
    if "version" not in state:
        raise ValueError(
            f"This state does not fit: it has no version, and its keys are {list(state)!r:.200}. "
            "Pass the dict that the loader's state_dict() returned, not a checkpoint around it."
        )
    expected: dict[str, Any] = {"version": VERSION}
    if state.get("version") == VERSION:
        expected |= {**dict.fromkeys(_KINDS), **identity}
    differences = [
        f"its {_COUNTS.get(name, name)} is {state.get(name)!r}, but here it is {here!r}"
        for name, here in expected.items()
        if state.get(name) != here
    ]
    if differences:
        raise ValueError(
            f"This state does not fit: {'; '.join(differences)}. Resume with the same data and "
            "arguments; if a folder now gives other files, pass them as a list, sorted by path. "
            "Or do not load it, and choose an epoch to start at with set_epoch()."
        )
    try:
        history = tuple((world, batch, steps) for world, batch, steps in state["history"])
        shuffles = tuple(map(_load_shuffle, state["shuffles"]))
        bounded = [(state["epoch"], 0), *((n, 1) for entry in history for n in entry)]
        for shuffle in shuffles:
            least_block, least_lot = _LEAST_SIZES[shuffle.mode]
            bounded += [(shuffle.block, least_block), (shuffle.lot, least_lot), (shuffle.lanes, 1)]
            bounded += [(number, 0) for number in astuple(shuffle.grouping)]
        if not all(type(number) is int and number >= least for number, least in bounded):
            raise ValueError("a count is out of range")
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"This state is damaged ({error!r}): {dict(state)!r}") from None
    return Position(state["epoch"], history, shuffles)


def settle_shuffles(position: Position, own: list[tuple[Shuffle, bool]]) -> None:
    """Refuses loaded shuffles that contradict arguments. Automatic choices give way to them.

    `own` pairs each of this run's shuffles with whether the user chose its mode.
    """
    loaded = position.shuffles or ()
    fits = len(loaded) == len(own) and all(
        theirs.mode == ours.mode or (not forced and "none" not in (theirs.mode, ours.mode))
        for theirs, (ours, forced) in zip(loaded, own, strict=True)
    )
    if not fits:
        raise ValueError(
            f"This state does not fit: its shuffle is {[s.mode for s in loaded]}, but here it is "
            f"{[s.mode for s, _ in own]}. Pass the shuffle= that it was saved with"
            + (", which for 'runs' is True." if any(s.mode == "runs" for s in loaded) else ".")
        )
