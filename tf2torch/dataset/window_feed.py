"""Fixed-length windows over the steps of records."""

import contextlib
import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from tf2torch.dataset.engine import keep_ahead
from tf2torch.dataset.episodes import LOST, Episodes, PoolSlice, Windows, arrange, cut, split_steps
from tf2torch.dataset.feed import LANES, PlannedFeed
from tf2torch.dataset.frame_cache import FrameCache
from tf2torch.dataset.parse import Parser
from tf2torch.dataset.record_feed import RecordFeed
from tf2torch.dataset.tasks import Task
from tf2torch.dataset.workbench import Workbench
from tf2torch.files.cache import cache_path, cached
from tf2torch.files.records import FILE, SIZE, Records
from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Shuffle
from tf2torch.order.sequences import edges_of, group_of
from tf2torch.runtime.lazy import lazy
from tf2torch.runtime.workers import thread_budget
from tf2torch.schema.context import Context
from tf2torch.schema.image import Image, Pixels
from tf2torch.schema.rows import join_rows
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import FeatureList, Repeated, Simple, Spec
from tf2torch.schema.survey import suggest

MASK = "mask"
_PARSE_BYTES = 2 << 20
_SEQUENTIAL_BYTES = 8 << 20


class WindowFeed(PlannedFeed):
    """Ids number the windows of all records in a row."""

    def __init__(
        self, records: RecordFeed, size: int, stride: int, pad: bool, keys: Iterable[str] | None
    ) -> None:
        self._records, self._parser = records, records.parser
        self.schema, self.seed = records.schema, records.seed
        self.choice, self.shuffled = records.choice, records.shuffled
        self._length, self._stride, self._pad = size, stride, pad
        self.shape = size, pad
        if self.schema.specs is None:
            raise ValueError("windows need parsed features, not features=bytes")
        self._specs = self.schema.specs
        self._keys = _step_keys(self._specs, keys)
        if pad and MASK in self._specs:
            raise ValueError(f"pad=True adds {MASK!r}, but a feature has that name. Leave it out.")

    @lazy
    def _step_counts(self) -> Ids:
        spans = itertools.pairwise(edges_of(self._records.pieces[:, 2]).tolist())
        with contextlib.closing(Workbench(thread_budget())) as bench:
            counts = [self._count_piece(n, *span, bench) for n, span in enumerate(spans)]
        return np.concatenate([np.zeros(0, np.int64), *counts])

    def _count_piece(self, number: int, start: int, stop: int, bench: Workbench) -> Ids:
        outer = self._parser
        schema = Schema({key: self._specs[key] for key in self._keys})

        def scan() -> bytes:
            parser = Parser(outer.files, schema, outer.skip, outer.seed)
            chunk = math.ceil(_SEQUENTIAL_BYTES / self._records.unit_bytes)
            pools = (np.arange(at, min(at + chunk, stop)) for at in range(start, stop, chunk))
            parts = []
            with contextlib.closing(self._records.rows(pools, bench)) as rows:
                for records in rows:
                    episodes, kept = self._parse(parser, records, bench)
                    parts.append(np.zeros(len(records), "<u4"))
                    parts[-1][kept] = episodes.counts
            return b"".join(part.tobytes() for part in parts)

        file_number, *span = self._records.pieces[number].tolist()
        file = outer.files[file_number]
        path = cache_path(
            "steps-1", file.path, file.size, file.stamp, span, outer.skip, schema.specs
        )
        return np.frombuffer(cached(path, scan) if file.stamp else scan(), "<u4").astype(np.int64)

    def _parse(self, parser: Parser, records: Records, bench: Workbench) -> tuple[Episodes, Ids]:
        """The records as episodes, and which of them those are."""
        jobs = np.cumsum(records.table[SIZE]) // _PARSE_BYTES
        cuts = [0, *(np.flatnonzero(np.diff(jobs)) + 1).tolist(), len(records)]
        started = (
            (start, parser.start_assembling(records[start:stop], bench))
            for start, stop in itertools.pairwise(cuts)
        )
        steps, counts, static, kept = [], [], [], []
        for start, result in keep_ahead(started, bench.threads):
            ((batch, rows),) = result
            origin = parser.origin(records[start + rows], 0, bench)
            flat, lengths = split_steps(batch, self._keys, origin)
            steps.append(flat)
            counts.append(lengths)
            static.append({key: value for key, value in batch.items() if key not in flat})
            kept.append(start + rows)
        episodes = Episodes(join_rows(steps), np.concatenate(counts), join_rows(static))
        return episodes, np.concatenate(kept)

    @lazy
    def _edges(self) -> Ids:
        starts = self._step_counts if self._pad else self._step_counts - self._length + 1
        return edges_of(-(-np.maximum(starts, 0) // self._stride))

    @property
    def size(self) -> int:
        return int(self._edges[-1])

    @property
    def unit_bytes(self) -> float:
        mean_steps = self._step_counts.sum() / max(1, len(self._step_counts))
        return float(self._records.unit_bytes * self._length / max(mean_steps, self._length))

    def identity(self) -> dict[str, Any]:
        windows = {
            "size": self._length,
            "stride": self._stride,
            "pad": self._pad,
            "count": self.size,
        }
        return {**self._records.identity(), "windows": windows}

    def groups(self, shuffle: Shuffle) -> Ids:
        by_file = shuffle.lanes > 1
        return np.diff(
            self._edges[edges_of(self._records.pieces[:, 2])] if by_file else self._edges
        )

    def _windows_in(self, size: float) -> int:
        """How many windows the records in `size` bytes have."""
        records = max(1, int(size / self._records.unit_bytes))
        return max(1, records * self.size // max(1, self._records.size))

    @property
    def _pool_bytes(self) -> int:
        # One pool is used while the next is parsed, and maybe a third is read.
        return self._records.buffer_bytes // (2 if self._records.catalog.is_direct else 3)

    def make_shuffle(self, choice: bool | str) -> Shuffle:
        if not choice or choice == "global":
            return Shuffle("global" if choice else "none")
        # Even for local files: a global shuffle reads a whole record for each window.
        lanes = LANES if self._records.catalog.is_stream.any() else 1
        return Shuffle("block", 0, self._windows_in(self._pool_bytes), lanes)

    def chunk(self, shuffle: Shuffle) -> int:
        if shuffle.mode == "global":
            return max(1, int(self._pool_bytes / self._records.unit_bytes))
        return self._windows_in(min(self._pool_bytes, _SEQUENTIAL_BYTES))

    def rows(self, pools: Iterator[Ids], bench: Workbench) -> Generator[Windows, None, None]:
        pools, ahead = itertools.tee(pools)
        wanted = (np.unique(group_of(self._edges, ids)) for ids in ahead)
        with contextlib.closing(self._records.rows(wanted, bench, self._pool_bytes)) as source:
            for ids in pools:
                yield self._windows(ids, next(source), bench)

    def _windows(self, ids: Ids, records: Records, bench: Workbench) -> Windows:
        owners = group_of(self._edges, ids)
        numbers, rows = np.unique(owners, return_inverse=True)
        episodes, kept = self._parse(self._parser, records, bench)
        if (stale := episodes.counts != self._step_counts[numbers[kept]]).any():
            raise self._parser.files[records.table[FILE, kept[stale.argmax()]]].changed()
        episode_of = np.full(len(records), LOST)
        episode_of[kept] = np.arange(len(kept))
        starts = (ids - self._edges[owners]) * self._stride
        table = np.stack([np.zeros_like(ids), episode_of[rows], starts])
        self._add_frame_caches(episodes, *table[1:, table[1] != LOST])
        return Windows((episodes,), table, Records(records.table)[rows], starts, self._length)

    def _add_frame_caches(self, pool: Episodes, episodes: Ids, starts: Ids) -> None:
        if self._stride >= self._length or not len(episodes):
            return
        items = {key: getattr(self._specs[key], "item", None) for key in self._keys}
        keys = [
            key for key, item in items.items() if isinstance(item, Image) and item.is_repeatable
        ]
        edges = edges_of(pool.counts)
        firsts = edges[episodes] + starts
        for key in keys:
            # The room that awaits the next pool, which is parsed only when this one is used up.
            budget = self._pool_bytes // len(keys)
            pool.frames[key] = FrameCache(firsts, self._length, edges[-1], budget)

    def start(self, task: Task, bench: Workbench, single: bool) -> Iterator[Any]:
        for start, stop in itertools.pairwise(task.bounds):
            windows: Windows = task.rows[start:stop]
            if not (slices := windows.slices()):
                yield None
                continue
            windows = windows[np.flatnonzero(windows.table[1] != LOST)]
            origin = self._parser.origin(windows.records, task.epoch, bench)
            origin.starts = windows.starts
            chosen = cut(slices)
            mask = torch.from_numpy(np.arange(self._length) < chosen.counts[:, None])
            offsets = torch.from_numpy(edges_of(chosen.counts))
            batch = {}
            for key, spec in self._specs.items():
                context = Context(origin, key)
                if key in chosen.static:
                    batch[key] = spec.finish(chosen.static[key], context)
                    continue
                steps = chosen.steps[key]
                if isinstance(spec, Repeated):
                    steps = _finish_steps(spec.item, steps, slices, context.within(offsets))
                batch[key] = arrange(steps, mask)
            if self._pad:
                batch[MASK] = mask
            yield self._parser.hand_over(batch, origin, single)


def _finish_steps(item: Spec, steps: Any, slices: list[PoolSlice], context: Context) -> Any:
    edges = edges_of(np.array([len(part.steps) for part in slices])).tolist()
    caches = [
        (cache, part, start, stop)
        for part, (start, stop) in zip(slices, itertools.pairwise(edges), strict=True)
        if (cache := part.pool.frames.get(context.name))
    ]
    if not caches or not isinstance(item, Image):
        return item.finish(steps, context)
    for cache, part, start, stop in caches:
        steps[start:stop] = cache.recall(part.firsts, part.steps, steps[start:stop])
    made: dict[int, Pixels] = {}
    images = item.decode(steps, context, made)
    for cache, part, start, _ in caches:
        numbers = enumerate(part.steps.tolist(), start)
        cache.offer({step: made[place] for place, step in numbers if place in made})
    return images


def _step_keys(specs: Mapping[str, Spec], keys: Iterable[str] | None) -> list[str]:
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
