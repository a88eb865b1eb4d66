"""The parser's quick ways with usual records must give what its general way does."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from tests.support.helpers import entry, field, floats, ints, plain, varint, write_raw
from tf2torch import Fixed, SchemaError, TFRecordDataset, VarLen

# One comparison covers a name of up to 22 bytes, and two cover 54. Each pair differs at its end.
NAMES = ["", *(letter.rjust(size, "n") for size in (1, 22, 23, 54, 55) for letter in "if")]
FEATURES = {
    name: Fixed(torch.float32, default=-1.0) if name.endswith("f") else Fixed(int, default=-1)
    for name in NAMES
}
INTEGERS = st.integers(0, 62).map(lambda n: 2**n) | st.integers(-2, 300)
USUAL = [(name, 1) for name in NAMES]


def record(pairs):
    entries = (entry(name, (floats if name.endswith("f") else ints)(n)) for name, n in pairs)
    return field(1, b"".join(entries))


def read(path, features, payloads):
    (batch,) = TFRecordDataset(write_raw(path, payloads), features, batch_size=len(payloads))
    return plain(batch)


@st.composite
def pairs(draw):
    """The usual keys, with a few left out, added or repeated; or in any order."""
    names = list(draw(st.just(NAMES) | st.permutations(NAMES)))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(names) - 1))
        replacement = draw(st.lists(st.sampled_from([*NAMES, "unwanted"]), max_size=2))
        names[at : at + 1] = replacement
    return [(name, draw(INTEGERS)) for name in names]


@settings(max_examples=80)
@given(st.lists(pairs(), min_size=2, max_size=5))
def test_a_record_reads_alike_whatever_keys_the_one_before_it_had(code_path, tmp_path, rows):
    expected = {name: [dict(row).get(name, -1) for row in rows] for name in NAMES}
    for name in NAMES[2::2]:
        expected[name] = np.array(expected[name], np.float32).tolist()
    assert read(tmp_path / "data", FEATURES, list(map(record, rows))) == expected


def test_a_batch_whose_records_all_have_other_orders_reads_whole(code_path, tmp_path):
    rng = np.random.default_rng(0)
    rows = [[(str(name), n) for name in rng.permutation(NAMES)] for n in range(200)]
    batch = read(tmp_path / "data", FEATURES, list(map(record, rows)))
    assert batch == {name: list(range(200)) for name in NAMES}


@pytest.mark.parametrize(
    ("name", "feature", "message"),
    [
        ("i", ints(1, 2), "has 2 values"),
        ("i", field(3, field(1, b"")), "has 0 values"),
        ("i", floats(1), "is stored as float"),
        ("f", floats(1, 2), "has 2 values"),
        ("f", ints(2**21), "is stored as int64"),  # in four bytes, like a float
        ("i", field(3, field(1, b"\x80")), "not a"),
    ],
)
def test_a_wrong_value_in_a_usual_place_is_refused(code_path, tmp_path, name, feature, message):
    entries = {"i": ints(1), "f": floats(1), name: feature}
    wrong = field(1, b"".join(entry(*item) for item in entries.items()))
    with pytest.raises(SchemaError, match=f"record 1 .*{message}"):
        read(tmp_path / "data", FEATURES, [record(USUAL[1:3]), wrong])


@pytest.mark.parametrize("most_bytes", [1, 2, 3, 4, 5, 8, 9])
def test_long_lists_of_varints_of_mixed_sizes_survive(code_path, tmp_path, most_bytes):
    rng = np.random.default_rng(most_bytes)
    rows = [
        (
            rng.integers(2**63, size=count) >> 63 - 7 * rng.integers(1, most_bytes + 1, count)
        ).tolist()
        for count in [*range(100), 3000]
    ]
    payloads = [field(1, entry("ids", ints(*row))) for row in rows]
    assert read(tmp_path / "data", {"ids": VarLen(torch.int64)}, payloads) == {"ids": rows}


def test_varints_padded_with_empty_groups_keep_their_values(code_path, tmp_path):
    padded = b"".join(bytes([0x80 | n, 0x80, 0]) + varint(n) for n in range(100))
    payload = field(1, entry("ids", field(3, field(1, padded))))
    batch = read(tmp_path / "data", {"ids": Fixed(torch.int64, (200,))}, [payload])
    assert batch == {"ids": [np.arange(100).repeat(2).tolist()]}
