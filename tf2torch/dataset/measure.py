"""The one scan that learns what the records hold, so that units can be planned by arithmetic."""

import contextlib
import itertools
import math
from collections.abc import Sequence

import numpy as np

from tf2torch.dataset.episodes import parse_episodes
from tf2torch.dataset.parse import Parser
from tf2torch.dataset.workbench import Workbench
from tf2torch.files.cache import cache_path, cached
from tf2torch.files.store import Store
from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import edges_of
from tf2torch.runtime.workers import thread_budget
from tf2torch.schema.schema import Schema

_LOT_BYTES = 8 << 20


def measure(store: Store, parser: Parser, keys: Sequence[str]) -> Ids:
    """Each record's number of timesteps in `keys`; 0 for a skipped one. Cached for each piece."""
    specs = {key: spec for key, spec in (parser.schema.specs or {}).items() if key in keys}
    narrow = Parser(store.files, Schema(specs), parser.skip, parser.seed)
    size = math.ceil(_LOT_BYTES / store.access.record_size)

    def measure_piece(piece: list[int], ids: tuple[int, int], bench: Workbench) -> Ids:
        def scan() -> bytes:
            lots = (np.arange(at, min(at + size, ids[1])) for at in range(*ids, size))
            parts = []
            with contextlib.closing(store.read(lots, bench.threads, 4 * _LOT_BYTES)) as read:
                for records in read:
                    episodes, kept = parse_episodes(narrow, keys, records, bench)
                    parts.append(np.zeros(len(records), "<u4"))
                    parts[-1][kept] = episodes.lengths
            return b"".join(part.tobytes() for part in parts)

        file = store.files[piece[0]]
        path = cache_path(
            "steps-1", file.path, file.size, file.stamp, piece[1:], narrow.skip, specs
        )
        return np.frombuffer(cached(path, scan) if file.stamp else scan(), "<u4").astype(np.int64)

    spans = itertools.pairwise(edges_of(store.pieces[:, 2]).tolist())
    with contextlib.closing(Workbench(thread_budget())) as bench:
        parts = [
            measure_piece(*pair, bench) for pair in zip(store.pieces.tolist(), spans, strict=True)
        ]
    return np.concatenate([np.zeros(0, np.int64), *parts])
