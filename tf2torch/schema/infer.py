"""Turns every spelling of `features` into our specs, sampling the data only where it must."""

import copy
import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tf2torch.errors import SchemaError
from tf2torch.native import Kind
from tf2torch.schema.dtypes import STORED_AS, as_dtype
from tf2torch.schema.partitioned import Partitioned
from tf2torch.schema.specs import (
    FeatureList,
    Fixed,
    Repeated,
    Spec,
    VarLen,
    innermost,
    set_fields,
)
from tf2torch.schema.survey import LIST_PREFIX, Sample, Seen, Survey, near_names, suggest
from tf2torch.schema.tensor_proto import parse_tensor
from tf2torch.schema.tensors import Serialized

Features = Mapping[str, Any] | Iterable[str] | type[bytes] | None

_TFRECORD_NAMES = {"int": Kind.INT64, "float": Kind.FLOAT, "byte": Kind.BYTES}


def resolve_features(
    features: Features, sample: Callable[[bool], Iterable[Sample]]
) -> dict[str, Spec]:
    """`sample(True)` gives a full sample and `sample(False)` a few records."""
    survey = functools.cache(lambda: Survey(sample(True)))
    if features is None:
        survey().require_features()
        return {key: infer(seen) for key, seen in survey().features.items()}
    if isinstance(features, (str, bytes)) or not isinstance(features, Iterable):
        raise TypeError(
            f"features must be None, a list of names, a dict of specs or bytes, not {features!r}"
        )
    names = sorted(features) if isinstance(features, (set, frozenset)) else list(features)
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"features must name at least one feature, each by a str, not {names!r}")
    if not isinstance(features, Mapping):
        return {name: infer(_find(name, survey())) for name in names} if survey().samples else {}
    specs = {
        name: _settle(name, _translate(name, features[name], survey), survey) for name in names
    }
    _warn_of_misspellings(specs, lambda: Survey(sample(False)), survey)
    return specs


def infer(seen: Seen, kind: Kind | None = None) -> Spec:
    if kind is None and len(seen.kinds) > 1:
        kinds = " and ".join(kind.name.lower() for kind in seen.kinds)
        raise SchemaError(
            f"Cannot infer a type: feature {seen.name!r} is stored as both {kinds}.",
            "Pass a list of the other names as features=, or use features=bytes.",
            feature=seen.name,
        )
    dtype = STORED_AS[kind or seen.kind]
    item = VarLen(dtype) if seen.shape is None else Fixed(dtype, seen.shape)
    return FeatureList(item, allow_missing=not seen.everywhere) if seen.is_list else item


def _find(name: str, survey: Survey) -> Seen:
    survey.require_features()
    if name not in survey.features:
        raise SchemaError(
            f"Not found: feature {name!r} is in none of the {len(survey.samples)} records sampled "
            f"from {survey.samples[0].place}, on.",
            suggest(name, survey.features),
            feature=name,
        )
    return survey.features[name]


def _translate(name: str, given: Any, survey: Callable[[], Survey]) -> Spec:
    if isinstance(given, Spec):
        return given
    if isinstance(given, str) and given in _TFRECORD_NAMES:
        kind = _TFRECORD_NAMES[given]
        return infer(_find(name, survey()), kind) if survey().samples else VarLen(STORED_AS[kind])

    def is_list() -> bool:
        # In TensorFlow, the function that is called says which part of a record a spec is for.
        seen = survey().features.get(name)
        return seen is not None and seen.is_list

    # These are named tuples, so they are read without importing TensorFlow.
    match type(given).__name__:
        case "FixedLenFeature":
            return Fixed(given.dtype, given.shape, given.default_value)
        case "FixedLenSequenceFeature" if is_list():
            return FeatureList(
                Fixed(given.dtype, given.shape, given.default_value), given.allow_missing
            )
        case "FixedLenSequenceFeature":
            pad = Fixed(given.dtype, (), given.default_value).default
            zero = b"" if as_dtype(given.dtype) is bytes else 0
            return VarLen(Fixed(given.dtype, given.shape), zero if pad is None else pad)
        case "RaggedFeature" if given.partitions or given.value_key not in (None, name):
            return _partitioned(name, given)
        case "VarLenFeature" | "RaggedFeature":
            return FeatureList(VarLen(given.dtype), True) if is_list() else VarLen(given.dtype)
    raise TypeError(
        f"features[{name!r}] is {given!r}. Use a spec such as Fixed(torch.int64) or "
        "VarLen(torch.float32), one of tf.io's FixedLenFeature, VarLenFeature, "
        "FixedLenSequenceFeature and RaggedFeature, or 'int', 'float' or 'byte'."
    )


def _partitioned(name: str, given: Any) -> Spec:
    partitions = [(type(partition).__name__, partition[0]) for partition in given.partitions]
    shape: list[int] = []
    while partitions and partitions[-1][0] == "UniformRowLength":
        shape.insert(0, partitions.pop()[1])
    return Partitioned(
        given.value_key or name, VarLen(Fixed(given.dtype, shape)), tuple(partitions)
    )


def _settle(name: str, spec: Spec, survey: Callable[[], Survey]) -> Spec:
    """Gives a `Serialized` without a shape the one that the sample shows."""
    leaf = innermost(spec)
    if not isinstance(leaf, Serialized) or leaf.shape is not None:
        return spec
    is_list = isinstance(spec, FeatureList)
    stored_name = name.removeprefix(LIST_PREFIX) if is_list else name
    shapes = set()
    for sample, kind, values in survey().values_of(stored_name, is_list):
        for value in values if kind == Kind.BYTES else ():
            try:
                shapes.add(parse_tensor(value, expand=False)[1])
            except ValueError as error:
                problem = f"feature {name!r} is not a serialized tensor: {error}."
                raise SchemaError(problem, place=sample.place, feature=name) from None
    if len(set(map(len, shapes))) != 1:
        return spec
    shape = [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=True)]
    return with_innermost(spec, Serialized(leaf.dtype, shape))


def with_innermost(spec: Spec, leaf: Spec) -> Spec:
    if not isinstance(spec, Repeated):
        return leaf
    changed = copy.copy(spec)
    set_fields(changed, item=with_innermost(spec.item, leaf))
    return changed


def _warn_of_misspellings(
    specs: Mapping[str, Spec], glance: Callable[[], Survey], survey: Callable[[], Survey]
) -> None:
    """A misspelt feature that may be absent would otherwise just read as empty."""
    columns = {name: c for key, spec in specs.items() for name, c in spec.columns(key).items()}
    doubts = [n for n, c in columns.items() if c.variable or c.optional or c.default is not None]
    for look in (glance, survey):
        if not doubts:
            return
        found = look().features
        others = found.keys() - columns.keys()
        doubts = [name for name in doubts if name not in found and near_names(name, others)]
    for name in doubts:
        warnings.warn(
            f"No sampled record has the feature {name!r}. {suggest(name, others)}", stacklevel=4
        )
