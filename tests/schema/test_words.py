"""`Hashed` and `Lookup`, against TensorFlow's buckets and tables."""

import pickle

import numpy as np
import pytest
import torch

from tests.support.helpers import plain, write
from tf2torch import FeatureList, Hashed, Loader, Lookup, SchemaError, TFRecordDataset, VarLen

WORDS = ["cat", "dog", "caf\u00e9", "two words", "\u2028"]


def read(path, spec, **options):
    return [plain(row["x"]) for row in TFRecordDataset(path, {"x": spec}, **options)]


def column(path, spec):
    (batch,) = TFRecordDataset(path, {"x": spec}, batch_size=10_000)
    return batch["x"].tolist()


@pytest.mark.parametrize("buckets", [1, 1000, 2**62])
def test_strings_of_every_length_get_tensorflows_buckets(tf, code_path, tmp_path, buckets):
    rng = np.random.default_rng(0)
    strings = [rng.bytes(size) for size in [*range(300), 1024, 5000] for _ in range(2)]
    path = write(
        tmp_path / "a", [{"x": text, "many": strings[n::99]} for n, text in enumerate(strings)]
    )
    expected = tf.strings.to_hash_bucket_fast(strings, buckets).numpy().tolist()
    assert column(path, Hashed(buckets)) == expected
    (batch,) = TFRecordDataset(path, {"many": VarLen(Hashed(buckets))}, batch_size=1000)
    assert batch["many"].tolist() == [expected[n::99] for n in range(len(strings))]


def test_a_lookup_numbers_as_tensorflows_table_does(tf, tmp_path):
    words = [f"word {n}" for n in range(500)] + WORDS
    strings = [*words[::-3], "", "Cat", *(f"other {n}" for n in range(50))]
    numbers = tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words)))
    expected = tf.lookup.StaticVocabularyTable(numbers, 7).lookup(tf.constant(strings))
    path = write(tmp_path / "a", [{"x": text} for text in strings])
    assert column(path, Lookup(words, buckets=7)) == expected.numpy().tolist()
    assert column(path, Lookup(np.array(words), buckets=7)) == expected.numpy().tolist()


def test_they_can_be_padded_be_steps_and_go_to_workers(tmp_path):
    records = [({"x": WORDS[:n]}, {"steps": WORDS[n:]}) for n in (2, 1)]
    path, spec = write(tmp_path / "a", records), pickle.loads(pickle.dumps(Lookup(WORDS)))
    features = {"x": VarLen(spec, pad=-1), "steps": FeatureList(spec)}
    dataset = TFRecordDataset(path, features, batch_size=2, transform=dict)
    (batch,) = Loader(dataset, num_workers=1)
    assert (batch["x"].tolist(), batch["x"].dtype) == ([[0, 1], [0, -1]], torch.int64)
    assert batch["steps"].tolist() == [[2, 3, 4], [1, 2, 3, 4]]


def test_a_default_is_a_word_or_its_number(tmp_path):
    path = write(tmp_path / "a", [{"x": "dog"}, {"y": 1}, {"x": ""}])
    assert read(path, Lookup([*WORDS, ""], default="cat")) == [1, 0, 5]
    assert read(path, Lookup([*WORDS, ""], default=-1)) == [1, -1, 5]
    _, missing, empty = read(path, Hashed(10**9, default=""))
    assert missing == empty
    with pytest.raises(SchemaError, match=r"record 1 .* is missing.*give it a default"):
        read(path, Hashed(5))
    with pytest.raises(ValueError, match="'cow' is not among the words"):
        Lookup(WORDS, default="cow")


@pytest.mark.parametrize("wrap", [lambda spec: spec, VarLen])
def test_an_unknown_word_is_named_and_the_advice_works(tmp_path, wrap):
    path = write(tmp_path / "a", [{"x": "cat"}, {"x": "dog"}, {"x": "cow"}])
    with pytest.raises(SchemaError, match=r"record 2 .*'x' has 'cow'.* pass buckets=1"):
        column(path, wrap(Lookup(WORDS)))
    assert np.ravel(column(path, wrap(Lookup(WORDS, buckets=1)))).tolist() == [0, 1, 5]


def test_what_is_no_single_string_is_refused(tmp_path):
    with pytest.raises(SchemaError, match=r"has 2 values.*use VarLen\(Hashed\(9\)\)"):
        read(write(tmp_path / "a", [{"x": ["a", "b"]}]), Hashed(9))
    with pytest.raises(SchemaError, match="is stored as int64"):
        read(write(tmp_path / "b", [{"x": 3}]), Hashed(9))


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize(("between", "end"), [("\n", ""), ("\n", "\n\n"), ("\r\n", "\r\n")])
def test_a_file_gives_the_same_words_however_it_was_saved(
    tmp_path, monkeypatch, start, between, end
):
    (tmp_path / "words").write_bytes((start + between.join(WORDS) + end).encode())
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Lookup(tmp_path / "words") == Lookup("~/words") == Lookup(WORDS) != Lookup(WORDS[::-1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a\n\nb", "Line 2 .* is empty"),
        (b"a\nb\rc\n", "Line 2 .* has a carriage return"),
        (b"a\t7\nb\t3\n", "more than a word on each line"),
        (b"a\nb\na", "b'a' 2 times"),
        ("a\nb".encode("utf-16"), "is not UTF-8"),
        (b"\n", "words is empty"),
    ],
)
def test_an_ambiguous_file_is_refused(tmp_path, content, cause):
    (tmp_path / "words").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        Lookup(tmp_path / "words")


@pytest.mark.parametrize("words", [{"a", "b"}, {"a": 1, "b": 0}, [1, 2], b"ab"])
def test_words_without_an_order_or_of_another_type_are_refused(words):
    with pytest.raises(TypeError, match="words must be"):
        Lookup(words)


def test_a_filter_is_not_answered_from_another_vocabularys_cache(tmp_path):
    path = write(tmp_path / "a", [{"x": word} for word in ["cat", "dog", "dog"]])
    for words, count in [(["cat", "dog"], 1), (["dog", "cat"], 2)]:
        dataset = TFRecordDataset(path, {"x": Lookup(words)})
        assert len(dataset.filter(lambda batch: batch["x"] == 0, keys=["x"])) == count
