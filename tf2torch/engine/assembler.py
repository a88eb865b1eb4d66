"""Batches of whole records."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tf2torch.device.transfer import WORTH_PINNING
from tf2torch.engine.parser import Parser
from tf2torch.engine.tasks import Task
from tf2torch.engine.unit_protocols import Spans
from tf2torch.engine.workbench import Workbench
from tf2torch.formats.records import Records
from tf2torch.native import Kind
from tf2torch.schema.dtypes import STORED_AS


class RecordAssembler:
    """The native parser makes the batches. Python only decodes what that cannot."""

    shape: object = None
    is_native = True

    def __init__(self, parser: Parser) -> None:
        self.parser, self.schema = parser, parser.schema

    def prepare(self, spans: Spans, records: Records, bench: Workbench) -> Records:
        return records

    def start(self, task: Task[Records], bench: Workbench) -> Iterator[Any]:
        pinned = self._pinned_columns(task, bench)
        parsing = self.parser.start(task.material, task.bounds, bench, pinned)
        return parsing.items(task.occasion, bench, task.squeeze)

    def _pinned_columns(
        self, task: Task[Records], bench: Workbench
    ) -> dict[tuple[int, int], torch.Tensor]:
        """Memory to parse the large columns into, by (batch, column)."""
        if bench.pinned is None or task.squeeze:
            return {}
        sizes = np.diff(task.bounds).tolist()
        pinned = {}
        for index, column in enumerate(self.parser.schema.columns):
            dtype = STORED_AS[column.kind]
            if column.shape is None or column.kind == Kind.BYTES:
                continue
            assert isinstance(dtype, torch.dtype)
            if sizes[0] * column.width * dtype.itemsize >= WORTH_PINNING:
                for batch, rows in enumerate(sizes):
                    pinned[batch, index] = bench.pinned((rows, *column.shape), dtype)
        return pinned
