"""Leads from a batch's rows back to their records, for errors, warnings and seeds."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tf2torch.dataset.workbench import Allocator
from tf2torch.errors import CorruptRecordError, place
from tf2torch.files.location import DataFile
from tf2torch.files.records import FILE, NUMBER, OFFSET, Records
from tf2torch.order.permutation import Ids, derive_key
from tf2torch.schema.rows import take_rows


def place_of(files: Sequence[DataFile], records: Records, row: int) -> str:
    file, number, offset = records.table[[FILE, NUMBER, OFFSET], row].tolist()
    return place(files[file].name, number, offset)


def warn_of_skipped(files: Sequence[DataFile], records: Records, reasons: dict[int, str]) -> None:
    by_file: dict[int, list[int]] = {}
    for row in reasons:
        by_file.setdefault(int(records.table[FILE, row]), []).append(row)
    for file, rows in by_file.items():
        warnings.warn(
            f"Skipped {len(rows)} damaged record(s) in {files[file].name}. The first: "
            f"{place_of(files, records, rows[0])}: {reasons[rows[0]]}",
            stacklevel=1,
        )


@dataclass
class BatchOrigin:
    files: Sequence[DataFile]
    records: Records
    skip: bool
    seeds: tuple[int, int]  # the dataset's seed and the epoch
    allocate: Allocator
    starts: Ids | None = None  # of windows
    dropped: dict[int, str] = field(default_factory=dict)

    def place(self, row: int) -> str:
        return place_of(self.files, self.records, row)

    def random_key(self, row: int) -> int:
        start = 0 if self.starts is None else int(self.starts[row])
        return derive_key(
            "crop", *self.seeds, *self.records.table[[FILE, NUMBER], row].tolist(), start
        )

    def undecodable(self, row: int, reason: str) -> None:
        if not self.skip:
            advice = "Pass on_error='skip' to leave such records out."
            raise CorruptRecordError(f"{self.place(row)}: {reason.rstrip('.')}. {advice}")
        self.dropped.setdefault(row, reason)

    def without_dropped(self, batch: dict[str, Any]) -> tuple[dict[str, Any], Ids]:
        """The batch less the rows that could not be decoded, and which rows it has."""
        kept = np.arange(len(self.records))
        if not self.dropped:
            return batch, kept
        warn_of_skipped(self.files, self.records, self.dropped)
        kept = np.delete(kept, list(self.dropped))
        return take_rows(batch, torch.from_numpy(kept)), kept
