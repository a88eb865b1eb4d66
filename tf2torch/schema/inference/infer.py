"""Turns every spelling of `features` into our specs, sampling the data only where it must."""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from tf2torch.errors import Place, SchemaError
from tf2torch.native import Column, Kind
from tf2torch.schema.dtypes import STORED_AS, as_dtype, as_shape
from tf2torch.schema.inference.survey import (
    LIST_PREFIX,
    Sample,
    Seen,
    Survey,
    listed,
    near_names,
    quoted,
    stored_name,
    suggest,
)
from tf2torch.schema.partitioned import Partitioned
from tf2torch.schema.sparse import Sparse
from tf2torch.schema.specs import FeatureList, Fixed, Spec, VarLen, innermost, with_innermost
from tf2torch.schema.tensors import Raw

Features = Mapping[str, Any] | Iterable[str] | type[bytes] | None

_TFRECORD_NAMES = {"int": Kind.INT64, "float": Kind.FLOAT, "byte": Kind.BYTES}


class Declared(dict[str, Any]):
    """Specs whose names come from the data's own metadata, so that none can be misspelt."""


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
    glance = functools.cache(lambda: Survey(sample(False)))
    vectors = _size_vectors(specs, glance)
    specs = {name: spec.among({**vectors, **specs}) for name, spec in specs.items()}
    if not isinstance(features, Declared):
        _warn_of_absent_names(specs, glance, survey)
    return specs


def infer(seen: Seen, kind: Kind | None = None) -> Spec:
    if kind is None and len(seen.kinds) > 1:
        kinds = " and ".join(kind.name.lower() for kind in seen.kinds)
        raise SchemaError(
            f"Cannot infer a type: feature {quoted(seen.name)} is stored as both {kinds}.",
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
            f"from {survey.samples.first.place}, on.",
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
            while isinstance(pad, tuple):  # TensorFlow takes [0.5] for 0.5
                (pad,) = pad
            zero = b"" if as_dtype(given.dtype) is bytes else 0
            return VarLen(Fixed(given.dtype, given.shape), zero if pad is None else pad)
        case "RaggedFeature" if given.partitions or given.value_key not in (None, name):
            return _partitioned(name, given, survey())
        case "SparseFeature":
            return _sparse(name, given)
        case "VarLenFeature" | "RaggedFeature":
            return FeatureList(VarLen(given.dtype), True) if is_list() else VarLen(given.dtype)
    raise TypeError(
        f"features[{name!r}] is {given!r}. Use a spec such as Fixed(torch.int64) or "
        "VarLen(torch.float32), one of tf.io's FixedLenFeature, VarLenFeature, "
        "FixedLenSequenceFeature, RaggedFeature and SparseFeature, or 'int', 'float' or 'byte'."
    )


def _partitioned(name: str, given: Any, survey: Survey) -> Spec:
    values_key = given.value_key or name
    in_lists = values_key in survey.features and survey.features[values_key].is_list

    def source(partition: Any) -> Any:
        clashes = in_lists and f"{LIST_PREFIX}{partition[0]}" in survey.features
        return LIST_PREFIX + partition[0] if clashes else partition[0]

    partitions = [(type(partition).__name__, source(partition)) for partition in given.partitions]
    shape: list[int] = []
    while partitions and partitions[-1][0] == "UniformRowLength":
        shape.insert(0, partitions.pop()[1])
    return Partitioned(values_key, VarLen(Fixed(given.dtype, shape)), tuple(partitions), in_lists)


def _sparse(name: str, given: Any) -> Spec:
    keys = (given.index_key,) if isinstance(given.index_key, str) else tuple(given.index_key)
    dtype, shape = as_dtype(given.dtype), as_shape(given.size, -1)
    if not isinstance(dtype, torch.dtype) or -1 in shape:
        raise TypeError(
            f"features[{name!r}] is a SparseFeature of strings or of an unknown size, which torch "
            f"has no tensor for. Read {listed([*keys, given.value_key])} each with a VarLen."
        )
    if len(keys) != len(shape):
        raise ValueError(f"features[{name!r}] has {len(keys)} index keys but {len(shape)} sizes")
    return Sparse(keys, given.value_key, dtype, shape)


def _settle(name: str, spec: Spec, survey: Callable[[], Survey]) -> Spec:
    def strings() -> Iterator[tuple[Place, bytes]]:
        is_list = isinstance(spec, FeatureList)
        for sample, kind, values in survey().values_of(stored_name(name, is_list), is_list):
            yield from ((sample.place, value) for value in values if kind == Kind.BYTES)

    leaf = innermost(spec)
    return (
        spec
        if (settled := leaf.settled(name, strings())) is leaf
        else with_innermost(spec, settled)
    )


def _size_vectors(specs: Mapping[str, Spec], glance: Callable[[], Survey]) -> dict[str, Spec]:
    """Specs for the features from which a `Raw` takes several sizes, where the user gave none."""
    shapes = [leaf.shape for leaf in map(innermost, specs.values()) if isinstance(leaf, Raw)]
    names = {size for shape in shapes for size in shape if isinstance(size, str)} - specs.keys()
    found = {name: seen for name in names if (seen := glance().features.get(name))}
    return {name: Fixed(torch.int64, (seen.most,)) for name, seen in found.items() if seen.most > 1}


def _warn_of_absent_names(
    specs: Mapping[str, Spec], glance: Callable[[], Survey], survey: Callable[[], Survey]
) -> None:
    """A wrong name, for a feature that may be absent, would otherwise just read as empty."""
    columns = {name: c for key, spec in specs.items() for name, c in spec.columns(key).items()}
    absent = {n: c for n, c in columns.items() if _may_be_absent(c)}
    for look in (glance, survey):
        if not absent or not (found := look()).samples:
            return
        seen = {each.name for each in found.features.values()}
        # Reading raises an error for a feature list that is taken for a feature, or the reverse.
        absent = {n: c for n, c in absent.items() if stored_name(n, c.is_list) not in seen}
    if not absent:
        return
    near = near_names(first := next(iter(absent)), found.features.keys() - columns.keys())
    hint = f"{suggest(first, near)} " if near else ""
    warnings.warn(
        f"No sampled record has the feature{'s' * (len(absent) > 1)} {listed(absent)}. {hint}"
        f"The features are: {listed(found.features)}.",
        stacklevel=4,
    )


def _may_be_absent(column: Column) -> bool:
    return column.optional if column.is_list else column.variable or column.default is not None
