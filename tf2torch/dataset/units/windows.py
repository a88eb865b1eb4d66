"""Windows: a fixed number of consecutive timesteps of a record."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from tf2torch.dataset.episodes import LOST, LotSlice, Windows, arrange, cut, parse_episodes
from tf2torch.dataset.frame_cache import FrameCache
from tf2torch.dataset.measure import measure
from tf2torch.dataset.options import ShuffleChoice
from tf2torch.dataset.parse import Parser
from tf2torch.dataset.tasks import Task
from tf2torch.dataset.units import Spans
from tf2torch.dataset.units.records import LANES, RecordUnits
from tf2torch.dataset.workbench import Workbench
from tf2torch.files.records import FILE, Records
from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Shuffle
from tf2torch.order.sequences import edges_of, group_of
from tf2torch.order.steps import divide_up
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.context import Context
from tf2torch.schema.specs import FeatureList, Repeated, Simple, Spec
from tf2torch.schema.survey import suggest

MASK = "mask"
_SEQUENTIAL_BYTES = 8 << 20


class WindowUnits:
    """Ids number the windows of all records in a row."""

    def __init__(
        self,
        records: RecordUnits,
        parser: Parser,
        shape: tuple[int, int, bool],
        keys: Iterable[str] | None,
    ) -> None:
        self._records, self._parser = records, parser
        self.length, self.stride, self.pad = shape
        if parser.schema.specs is None:
            raise ValueError("windows need parsed features, not features=bytes")
        self.specs = parser.schema.specs
        self.keys = _timestep_keys(self.specs, keys)
        if self.pad and MASK in self.specs:
            raise ValueError(f"pad=True adds {MASK!r}, but a feature has that name. Leave it out.")

    @lazy
    def lengths(self) -> Ids:
        return measure(self._records.store, self._parser, self.keys)

    @lazy
    def _edges(self) -> Ids:
        starts = self.lengths if self.pad else np.maximum(self.lengths - self.length + 1, 0)
        return edges_of(divide_up(starts, self.stride))

    @property
    def size(self) -> int:
        return int(self._edges[-1])

    @property
    def unit_bytes(self) -> float:
        mean_length = self.lengths.sum() / max(1, len(self.lengths))
        return float(self._records.unit_bytes * self.length / max(mean_length, self.length))

    def identity(self) -> dict[str, Any]:
        windows = {"size": self.length, "stride": self.stride, "pad": self.pad, "count": self.size}
        return {**self._records.identity(), "windows": windows}

    def make_shuffle(self, choice: ShuffleChoice) -> Shuffle:
        if not choice or choice == "global":
            return Shuffle("global" if choice else "none")
        # Even for local files: a global shuffle reads a whole record for each window.
        lanes = LANES if self._records.store.access.has_streams else 1
        return Shuffle("block", 0, self._windows_in(self.read_budget()), lanes)

    def groups(self, shuffle: Shuffle) -> Ids:
        by_file = edges_of(self._records.groups(shuffle))
        return np.diff(self._edges[by_file] if shuffle.lanes > 1 else self._edges)

    def lot_size(self, shuffle: Shuffle) -> int:
        if shuffle.mode == "global":
            return max(1, int(self.read_budget() / self._records.unit_bytes))
        return self._windows_in(min(self.read_budget(), _SEQUENTIAL_BYTES))

    def _windows_in(self, size: float) -> int:
        """How many windows the records in `size` bytes have."""
        records = max(1, int(size / self._records.unit_bytes))
        return max(1, records * self.size // max(1, self._records.size))

    def read_budget(self, shuffled: bool = True) -> int:
        # One lot is used while the next is parsed, and maybe a third is read.
        return self._records.buffer_bytes // (2 if self._records.store.access.is_direct else 3)

    def spans(self, ids: Ids) -> Spans:
        owners = group_of(self._edges, ids)
        records, places = np.unique(owners, return_inverse=True)
        return Spans(records, np.stack([places, (ids - self._edges[owners]) * self.stride]))


class WindowAssembler:
    """Parses a lot's records once, and decodes only the timesteps that a batch uses."""

    is_native = False

    def __init__(self, parser: Parser, units: WindowUnits) -> None:
        self.parser, self._units = parser, units
        self.shape: object = units.length, units.pad

    def prepare(self, spans: Spans, records: Records, bench: Workbench) -> Windows:
        units = self._units
        assert spans.table is not None
        places, starts = spans.table
        lot, kept = parse_episodes(self.parser, units.keys, records, bench)
        if (stale := lot.lengths != units.lengths[spans.records[kept]]).any():
            raise self.parser.files[records.table[FILE, kept[stale.argmax()]]].changed()
        episode_of = np.full(len(records), LOST)
        episode_of[kept] = np.arange(len(kept))
        episodes, edges = episode_of[places], edges_of(lot.lengths)
        firsts = (edges[episodes] + starts)[episodes != LOST]
        timed = {key: units.specs[key] for key in units.keys}
        shared = [k for k, s in timed.items() if isinstance(s, Repeated) and s.item.is_reusable]
        for key in shared if units.stride < units.length and len(firsts) else ():
            # The next lot's part of the buffer is idle until this one is used up. Frames get it.
            budget = units.read_budget() // len(shared)
            lot.frames[key] = FrameCache(firsts, units.length, edges[-1], budget)
        table = np.stack([np.zeros_like(starts), episodes, starts])
        return Windows((lot,), table, Records(records.table)[places], starts, units.length)

    def start(self, task: Task[Windows], bench: Workbench) -> Iterator[Any]:
        for start, stop in itertools.pairwise(task.bounds):
            windows = task.material[start:stop]
            if not (slices := windows.slices()):
                yield None
                continue
            windows = windows[np.flatnonzero(windows.table[1] != LOST)]
            whole = self.parser.context(windows.records, task.epoch, bench, windows.starts)
            chosen = cut(slices)
            mask = torch.from_numpy(np.arange(windows.size) < chosen.lengths[:, None])
            offsets = torch.from_numpy(edges_of(chosen.lengths))
            batch = {}
            for key, spec in self._units.specs.items():
                context = whole.of(key)
                if key in chosen.static:
                    batch[key] = spec.finish(chosen.static[key], context)
                    continue
                timesteps = chosen.timesteps[key]
                if isinstance(spec, Repeated):
                    timesteps = _finish_timesteps(
                        spec.item, timesteps, slices, context.within(offsets)
                    )
                batch[key] = arrange(timesteps, mask)
            if self._units.pad:
                batch[MASK] = mask
            yield self.parser.hand_over(batch, windows.records, whole, task.squeeze)


def _finish_timesteps(item: Spec, timesteps: Any, slices: list[LotSlice], context: Context) -> Any:
    edges = edges_of(np.array([len(part.timesteps) for part in slices])).tolist()
    caches = [
        (cache, part, start, stop)
        for part, (start, stop) in zip(slices, itertools.pairwise(edges), strict=True)
        if (cache := part.lot.frames.get(context.name))
    ]
    if not caches:
        return item.finish(timesteps, context)
    for cache, part, start, stop in caches:
        timesteps[start:stop] = cache.recall(part.firsts, part.timesteps, timesteps[start:stop])
    made: dict[int, Any] = {}
    frames = item.finish(timesteps, context._replace(made=made))
    for cache, part, start, _ in caches:
        numbers = enumerate(part.timesteps.tolist(), start)
        cache.offer({timestep: made[place] for place, timestep in numbers if place in made})
    return frames


def _timestep_keys(specs: Mapping[str, Spec], keys: Iterable[str] | None) -> list[str]:
    if isinstance(keys, str):
        raise TypeError(f"keys must be a list of names, such as [{keys!r}]")
    names = (
        [k for k, s in specs.items() if isinstance(s, FeatureList)] if keys is None else list(keys)
    )
    if not names:
        raise ValueError("No feature is known to have steps. Name those that do with keys=[...].")
    for name in names:
        if name not in specs:
            raise ValueError(f"keys names {name!r}, which is no feature. {suggest(name, specs)}")
        spec = specs[name]
        if isinstance(spec, Simple) and not (
            isinstance(spec, Repeated) or getattr(spec, "shape", None)
        ):
            raise ValueError(f"{name!r} is {spec!r}, which has no steps to cut into windows")
    return list(dict.fromkeys(names))
