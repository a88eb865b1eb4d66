import struct

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from tests.support.helpers import (
    crc32c,
    entry,
    example,
    field,
    floats,
    ints,
    plain,
    strings,
    varint,
    write,
    write_raw,
)
from tf2torch import FeatureList, Fixed, SchemaError, TFRecordDataset, VarLen
from tf2torch.native import _core

INTEGERS = st.one_of(
    st.integers(0, 300), st.integers(-(2**63), 2**63 - 1), st.integers(0, 62).map(lambda n: 2**n)
)
FLOATS = st.floats(width=32, allow_nan=False)
KINDS = {"bytes_list": bytes, "float_list": torch.float32, "int64_list": torch.int64}
UNKNOWN = st.sampled_from(
    [b"", b"", b"", b"\x28\x05", field(9, b"x"), b"\x35abcd", b"\x3b\x08\x01\x3c"]
)
NAMES = [
    "",
    "a",
    "eight..8",
    "sixteen.......16",
    "steps/observation/1/image",
    "steps/observation/2/image",
    "é" * 70,
]


def run_of(kind):
    """Part of a list: a packed run, or one unpacked value."""
    if kind == 1:
        return st.binary(max_size=9).map(lambda value: field(1, value))
    if kind == 2:
        pack = struct.Struct("<f").pack
        return st.lists(FLOATS, max_size=3).map(
            lambda v: field(1, b"".join(map(pack, v)))
        ) | FLOATS.map(lambda v: b"\x0d" + pack(v))
    packed = st.lists(INTEGERS, max_size=40).map(lambda v: field(1, b"".join(map(varint, v))))
    return packed | INTEGERS.map(lambda v: b"\x08" + varint(v))


def joined(parts, most=3):
    return st.lists(st.tuples(parts, UNKNOWN).map(b"".join), max_size=most).map(b"".join)


FEATURE = joined(
    st.sampled_from([1, 2, 3]).flatmap(lambda k: joined(run_of(k)).map(lambda runs: field(k, runs)))
)


def map_of(value):
    def one(name, values, key_last):
        parts = [field(1, name.encode()), *(field(2, v) for v in values)]
        return field(1, b"".join(parts[::-1] if key_last else parts))

    return joined(
        st.builds(one, st.sampled_from(NAMES), st.lists(value, max_size=2), st.booleans()), 5
    )


FEATURES = map_of(FEATURE).map(lambda entries: field(1, entries))
LISTS = map_of(joined(FEATURE.map(lambda step: field(1, step)))).map(
    lambda entries: field(2, entries)
)
RECORD = st.tuples(FEATURES, joined(FEATURES | LISTS)).map(b"".join)


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def read(path, features, payloads):
    (batch,) = TFRecordDataset(write_raw(path, payloads), features, batch_size=len(payloads))
    return plain(batch)


@pytest.mark.filterwarnings("ignore:No sampled record")
@settings(max_examples=250)
@given(RECORD)
def test_any_encoding_of_a_record_reads_as_protobuf_reads_it(tf, code_path, tmp_path, record):
    record += example(known=ints(1))  # unknown fields alone are taken for another message
    message = tf.train.SequenceExample.FromString(record)
    features, expected = {"absent": VarLen(torch.int64)}, {"absent": [[], []]}
    for name, feature in message.context.feature.items():
        values, dtype = values_of(feature), KINDS.get(feature.WhichOneof("kind"), bytes)
        features[name] = Fixed(dtype) if len(values) == 1 else VarLen(dtype)
        expected[name] = [values[0] if len(values) == 1 else values] * 2
    for name, steps in message.feature_lists.feature_list.items():
        kinds = {step.WhichOneof("kind") for step in steps.feature} - {None}
        if len(kinds) <= 1:
            features[f"feature_lists/{name}"] = FeatureList(
                VarLen(KINDS[kinds.pop()] if kinds else bytes)
            )
            expected[f"feature_lists/{name}"] = [[values_of(step) for step in steps.feature]] * 2
    assert read(tmp_path / "data", features, [record, record]) == expected


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(
            INTEGERS,
            FLOATS,
            st.lists(INTEGERS, min_size=70, max_size=70),
            st.permutations(range(3)),
        ),
        min_size=1,
        max_size=6,
    )
)
def test_numbers_of_every_length_survive_in_any_key_order(code_path, tmp_path, rows):
    def record(i, f, many, order):
        entries = [entry("i", ints(i)), entry("f", floats(f)), entry("many", ints(*many))]
        return field(1, b"".join(entries[n] for n in order))

    features = {
        "i": Fixed(torch.int64),
        "f": Fixed(torch.float32),
        "many": Fixed(torch.int64, (70,)),
    }
    batch = read(tmp_path / "data", features, [record(*row) for row in rows])
    assert list(batch.values()) == [list(column) for column in zip(*rows, strict=True)][:3]


def step_of(kind, values):
    """A Feature with these values, in its usual form or as unpacked numbers."""
    pack = varint if kind == 3 else struct.Struct("<f").pack
    tag = b"\x08" if kind == 3 else b"\x0d"
    usual = field(kind, field(1, b"".join(map(pack, values))))
    unpacked = field(kind, b"".join(tag + pack(value) for value in values))
    return st.sampled_from([usual, usual, usual, unpacked, usual + b"\x28\x05"])


@settings(max_examples=150)
@given(st.data(), st.sampled_from([(3, 1), (3, 2), (2, 1), (2, 16), (2, 31), (2, 40)]))
def test_steps_of_one_width_read_alike_in_any_encoding(code_path, tmp_path, data, layout):
    kind, width = layout
    row = st.lists(INTEGERS if kind == 3 else FLOATS, min_size=width, max_size=width)
    rows = data.draw(st.lists(row, max_size=7))
    steps = [field(1, data.draw(step_of(kind, values))) for values in rows]
    features = {"x": FeatureList(Fixed(int if kind == 3 else float, (width,)))}
    record = field(2, entry("x", b"".join(steps)))
    assert read(tmp_path / "data", features, [record] * 20) == {"x": [rows] * 20}
    longer = field(1, (ints if kind == 3 else floats)(*[1] * (width + 1)))
    with pytest.raises(SchemaError, match=f"at step {len(rows)} has {width + 1} values"):
        read(tmp_path / "data", features, [field(2, entry("x", b"".join(steps) + longer))])


def test_strings_that_share_objects_stay_distinct_in_a_large_vocabulary(tmp_path):
    rng = np.random.default_rng(0)
    words = [b"\0" * n for n in range(20)] + [b"a" * 15 + b"%d" % n for n in range(20)]
    words += [rng.bytes(rng.integers(19)) for _ in range(40_000)]
    picks = [rng.integers(top, size=rng.integers(60)) for top in [40, 500, len(words)] * 1500]
    rows = [[words[n] for n in pick] for pick in picks]
    payloads = [example(x=strings(*row)) for row in rows]
    assert read(tmp_path / "data", {"x": VarLen(bytes)}, payloads) == {"x": rows}


def test_a_mangled_record_is_refused_or_read_as_protobuf_reads_it(tf, code_path, tmp_path):
    good = example(a=ints(300), b=floats(1.5), c=ints(1, -2, 70000), d=strings(b"x", b"yz"))
    features = {"a": Fixed(int), "b": Fixed(float), "c": Fixed(int, (3,)), "d": Fixed(bytes, (2,))}
    mangled = [good[:n] for n in range(len(good))]
    mangled += [
        good[:n] + bytes([good[n] ^ bit]) + good[n + 1 :]
        for n in range(len(good))
        for bit in (1, 2, 8, 128)
    ]
    accepted = 0
    for record in mangled:
        try:
            found = read(tmp_path / "data", features, [record])
        except SchemaError:
            continue
        message = tf.train.Example.FromString(record).features.feature
        a, b, c, d = (values_of(message[name]) for name in "abcd")
        assert repr(found) == repr({"a": a, "b": b, "c": [c], "d": [d]})
        accepted += 1
    assert 0 < accepted < len(mangled) / 2


def test_crc32c_matches_the_bitwise_definition_at_every_length(code_path):
    data = np.random.default_rng(0).bytes(7000)
    for size in [*range(500), 3071, 3072, 3073, 7000]:
        assert _core.crc32c(data[:size]) == crc32c(data[:size])
    assert _core.crc32c(b"123456789") == 0xE3069283


FIXED, DEFAULT, VARIABLE = (
    Fixed(torch.int64, (2,)),
    Fixed(torch.int64, (2,), [[7], [8]]),
    VarLen(torch.int64),
)


@pytest.mark.parametrize(
    ("stored", "outcomes"),
    [
        (None, ["is missing", [7, 8], []]),
        (b"", ["is missing", [7, 8], []]),
        (field(3, b""), ["has 0 values", "has 0 values", []]),
        (ints(1, 2, 3), ["has 3 values", "has 3 values", [1, 2, 3]]),
        (floats(1, 2), ["is stored as float"] * 3),
        (field(1, b""), ["is stored as bytes"] * 3),
    ],
)
def test_missing_empty_and_mistyped_features_follow_tensorflow(tmp_path, stored, outcomes):
    first = example(x=ints(1, 2))
    payloads = [first, example(other=ints(1)) if stored is None else example(x=stored)]
    for spec, outcome in zip([FIXED, DEFAULT, VARIABLE], outcomes, strict=True):
        if isinstance(outcome, list):
            assert read(tmp_path / "data", {"x": spec}, payloads) == {"x": [[1, 2], outcome]}
            continue
        with pytest.raises(SchemaError, match=outcome) as caught:
            read(tmp_path / "data", {"x": spec}, payloads)
        error = caught.value
        assert (error.path, error.record, error.offset, error.feature) == (
            str(tmp_path / "data"),
            1,
            len(first) + 16,
            "x",
        )


def test_thousands_of_similar_names_each_find_their_column(tmp_path):
    record = {f"observation/{i}/position": i for i in range(3000)}
    (found,) = TFRecordDataset(write(tmp_path / "data", [record]))
    assert plain(found) == record
