"""Reads each lot's records so that those of one group are fetched once, whichever lot uses them."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterator

import numpy as np

from tf2torch.engine.unit_protocols import Spans
from tf2torch.formats.records import NO_RECORDS, Records
from tf2torch.order.permutation import Ids

Read = Callable[[Iterator[Ids]], Generator[Records, None, None]]


def read_spans(lots: Iterator[Spans], read: Read) -> Generator[tuple[Spans, Records], None, None]:
    """Each lot with its records. A lot's `neighbours` are kept for as long as the next has them.

    A pack or bucket draws on records from all over its group, and a compressed file cannot be
    read backwards.
    """
    asked: deque[tuple[Spans, Ids]] = deque()  # the store runs ahead of what it gives
    nothing = np.zeros(0, np.int64)

    def wanted() -> Iterator[Ids]:
        earlier = nothing
        for spans in lots:
            if spans.neighbours is None:
                asked.append((spans, spans.records))
            elif spans.neighbours is earlier:
                asked.append((spans, nothing))
            else:
                asked.append((spans, np.setdiff1d(spans.neighbours, earlier, assume_unique=True)))
                earlier = spans.neighbours
            yield asked[-1][1]

    held, held_ids = NO_RECORDS, nothing
    with contextlib.closing(read(wanted())) as arriving:
        for records in arriving:
            spans, ids = asked.popleft()
            if (needed := spans.neighbours) is not None:
                if len(ids) or len(needed) < len(held_ids):
                    kept = np.flatnonzero(np.isin(held_ids, needed, assume_unique=True))
                    rising = np.argsort(np.concatenate([held_ids[kept], ids]))
                    # A few records must not keep all of their lot in memory.
                    held = held if len(kept) == len(held) else held[kept].compact()
                    held, held_ids = Records.join([held, records])[rising], needed
                records = held[np.searchsorted(held_ids, spans.records)]
            yield spans, records
            del records  # or it would be held while the next lot is read
