"""Lengths that records state in an integer, and the check of those against what they describe."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.errors import SchemaError
from tf2torch.schema.batch.rows import lengths_of
from tf2torch.schema.media.timeline import Timeline
from tf2torch.schema.specs import Spec
from tf2torch.schema.words import Numbered
from tf2torch.shaping import trials
from tf2torch.shaping.units.whole_records import RecordUnits


class Statements:
    """A number describes a stored feature if it is that one's length in most of the first records.

    Any other, such as a duration, is taken on trust.
    """

    def __init__(self, records: RecordUnits, parser: Parser, keys: Sequence[str]) -> None:
        schema, self._parser = parser.schema, parser
        for key in keys:
            dtype = getattr(spec := (schema.specs or {})[key], "dtype", None)
            if isinstance(spec, Numbered) or not (
                isinstance(dtype, torch.dtype) and "int" in str(dtype)
            ):
                raise ValueError(
                    f"{key!r} is {spec!r}, which has no steps to measure, and is no integer that "
                    "could state a length. You can make one with derive()."
                )
        given = (schema.given or {}).items()
        others = {k: s for k, s in given if s.has_timesteps and (schema.specs or {})[k] is s}
        matches = dict.fromkeys(((key, other) for key in keys for other in others), 0)
        narrow, tried = parser.with_schema(schema.narrowed([*keys, *others])), 0
        ids = np.arange(trials.count_to_check(records) if matches else 0)
        for parsed in trials.parsed(records, narrow, ids, Workbench(0)):
            tried += len(parsed.rows)
            for key, other in matches:
                lengths = _stored_lengths(others[other], parsed.batch[other])
                matches[key, other] += int((parsed.batch[key].numpy() == lengths).sum())
        self._pairs = [pair for pair, count in matches.items() if 2 * count > tried]

    def check(self, parsed: Parsed) -> None:
        """A record that is longer than it states could make its batch too large."""
        for key, other in self._pairs:
            stated, real = parsed.batch[key].numpy(), lengths_of(parsed.batch[other])
            if (is_longer := real > stated).any():
                row = int(is_longer.argmax())
                raise SchemaError(
                    f"feature {key!r} states the length {stated[row]}, but {other!r} has "
                    f"{real[row]} steps.",
                    f"Bucket by {other!r} itself.",
                    place=self._parser.place(parsed.records, row),
                    feature=key,
                )


def _stored_lengths(spec: Spec, value: Any) -> Any:
    """Before any resampling."""
    if isinstance(spec, Timeline):
        return np.array([spec.open(recording.stored).length for recording in value])
    return lengths_of(value)
