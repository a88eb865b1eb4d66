"""Checks a dataset's options, and makes the same units with other ones."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tf2torch.dataset.opening import Made
from tf2torch.engine.options import Options
from tf2torch.engine.sources.pipeline import Pipeline
from tf2torch.engine.sources.unindexed import Unindexed
from tf2torch.ranks.resolve import Ranks
from tf2torch.runtime.arguments import flag, integer, megabytes, optional_integer
from tf2torch.runtime.callables import Portable
from tf2torch.shaping.mixture import Mixture
from tf2torch.shaping.units.whole_records import RecordUnits
from tf2torch.tf.transform import TracedTransform

DEFAULTS = Options(None, False, 0, True, False, Ranks(None, None), None, None, None)


def _shuffle(name: str, choice: Any) -> Any:
    if choice not in (True, False, "global", "block"):
        raise ValueError(f"shuffle must be True, False, 'global' or 'block', not {choice!r}")
    return choice if isinstance(choice, str) else bool(choice)


def _count(name: str, value: Any) -> int | None:
    return optional_integer(name, value, 1)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "batch_size": _count,
    "shuffle": _shuffle,
    "seed": integer,
    "drop_last": flag,
    "even": flag,
    "transform": Portable.optional,
    "threads": _count,
}
_OTHERS = ("tf_transform", "shuffle_buffer_mb", "rank", "world_size")


def changed(options: Options, given: Mapping[str, Any]) -> Options:
    if unknown := given.keys() - {*_CHECKS, *_OTHERS}:
        known = ", ".join([*_CHECKS, *_OTHERS])
        raise TypeError(f"with_options cannot change {min(unknown)!r}. It takes {known}.")
    checked = {name: check(name, given[name]) for name, check in _CHECKS.items() if name in given}
    rank, world_size = options.ranks.given
    ranks = Ranks(given.get("rank", rank), given.get("world_size", world_size))
    options = replace(options, ranks=ranks, **checked)
    traced = options.tf_transform
    function = given.get("tf_transform", traced and traced.portable.function)
    is_batched = options.batch_size is not None
    return replace(options, tf_transform=function and TracedTransform(function, is_batched))


def buffer_bytes(shuffle_buffer_mb: float | None) -> int | None:
    return None if shuffle_buffer_mb is None else megabytes("shuffle_buffer_mb", shuffle_buffer_mb)


def reconfigured(made: Made, given: Mapping[str, Any]) -> Made:
    source, name = made.source, f"{made.name}.with_options({', '.join(given)})"
    if isinstance(source, Mixture):
        if not given.get("shuffle", True):
            raise ValueError("A mixture is always shuffled. Read its datasets one by one instead.")
        seed = integer("seed", given.get("seed", source.options.seed))
        own = {option: value for option, value in given.items() if option != "seed"}
        members = [_pipeline(member, own) for member in source.members]
        return made._replace(name=name, source=Mixture(members, source.weights, len(source), seed))
    if isinstance(source, Unindexed):
        options, parser = changed(source.options, given), copy.copy(source.parser)
        parser.seed = options.seed
        buffer = buffer_bytes(given.get("shuffle_buffer_mb")) or source.buffer_bytes
        return Made(
            name, Unindexed(parser, source.storage, buffer, options), parser, None, made.timed
        )
    assert isinstance(source, Pipeline)
    pipeline = _pipeline(source, given)
    records = pipeline.units if isinstance(pipeline.units, RecordUnits) else None
    return Made(name, pipeline, pipeline.assemble.parser, records, made.timed)


def _pipeline(pipeline: Pipeline[Any], given: Mapping[str, Any]) -> Pipeline[Any]:
    units, assemble = pipeline.units, copy.copy(pipeline.assemble)
    if units.is_batch:
        if given.get("batch_size") is not None:
            raise ValueError("bucket sizes each batch itself, so it takes no batch_size")
        given = {**given, "batch_size": 1}  # one unit to a step
    options = changed(pipeline.options, given)
    assemble.parser = copy.copy(assemble.parser)
    assemble.parser.seed = options.seed
    if "shuffle_buffer_mb" in given:
        units = units.with_buffer(buffer_bytes(given["shuffle_buffer_mb"]))
    return Pipeline(pipeline.store, units, assemble, options)
