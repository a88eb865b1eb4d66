"""Batches of whole records."""

from collections.abc import Iterator
from typing import Any

from tf2torch.engine.parser import Parser
from tf2torch.engine.tasks import Task
from tf2torch.engine.unit_protocols import Assemble, Spans
from tf2torch.engine.workbench import Workbench
from tf2torch.formats.records import Records


class RecordAssembler(Assemble[Records]):
    """The native parser makes the batches. Python only decodes what that cannot."""

    shape: object = None
    is_light = True

    def __init__(self, parser: Parser) -> None:
        self.parser, self.schema, self.is_native = parser, parser.schema, parser.schema.is_final

    def prepare(self, spans: Spans, records: Records, bench: Workbench) -> Records:
        return records.as_copies(spans.copies)

    def start(self, task: Task[Records], bench: Workbench) -> Iterator[Any]:
        parsing = self.parser.start(task.material, task.bounds, bench, as_items=True)
        return parsing.items(task.occasion, bench, task.squeeze)
