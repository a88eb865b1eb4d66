"""What an epoch draws: copies, anchors, and steps by a function."""

import collections

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from tests.support.documents import write_documents
from tests.support.helpers import flat, plain, write
from tests.support.images import encoded, picture
from tests.support.kinds import ALL
from tests.support.server import Server
from tf2torch import Fixed, Image, Loader, Payload, SchemaError, TFRecordDataset
from tf2torch.order.apportion import Apportion

COUNTS = st.lists(
    st.sampled_from([0, 1, 3, 0.5, 0.01]) | st.floats(0, 4, width=32), min_size=1, max_size=99
)


@given(COUNTS, st.integers(0, 2**64 - 1))
def test_each_count_is_rounded_down_or_up_to_one_total(counts, salt):
    drawn = Apportion(np.array(counts))
    records, copies = drawn.locate(np.arange(drawn.size), salt)
    firsts = drawn.firsts(np.arange(len(counts) + 1), salt)
    assert abs(drawn.size - sum(counts)) <= 0.501
    assert (np.floor(counts) <= np.diff(firsts)).all() and (
        np.diff(firsts) <= np.ceil(counts)
    ).all()
    assert records.tolist() == np.arange(len(counts)).repeat(np.diff(firsts)).tolist()
    assert copies.tolist() == (np.arange(drawn.size) - firsts[records]).tolist()


def test_fractions_are_fair_and_neighbours_do_not_always_come_together():
    counts = np.append(np.tile([0.5, 0.5], 200), np.tile([0.02, 1.3, 0.68], 20))
    drawn = Apportion(counts)
    epochs = np.stack([np.diff(drawn.firsts(np.arange(461), salt)) for salt in range(2000)])
    assert np.abs(epochs.mean(0) - counts).max() < 0.05
    assert abs(np.corrcoef(epochs[:, 0], epochs[:, 300])[0, 1]) < 0.1


def test_what_is_drawn_is_pinned_as_a_saved_state_stands_for_it(tmp_path):
    dataset = TFRecordDataset(write_documents(tmp_path, [9] * 6), ALL, batch_size=99, seed=3)
    (batch,) = dataset.resample(lambda b: b["n"] / 4, keys="n").windows(
        {"tokens": [0]}, per_record=2
    )
    assert batch["tokens"].flatten().tolist() == [2008, 3003, 4003, 4002, 5002, 5001, 6007, 6000]
    (batch,) = (
        dataset.derive(lambda r: {"t": r["tokens"][: r["n"]]}, keys=["tokens", "n"])
        .with_options(shuffle=True)
        .pack({"tokens": 27, "t": 6})
    )
    assert batch["tokens"][:, ::9].tolist() == [[4000, 0, 0], [6000, 2000, 1000], [5000, 3000, 0]]


def test_each_copy_has_its_own_seed_and_crop_and_epochs_differ_without_a_shuffle(tmp_path):
    path = write(tmp_path / "a", [{"n": n, "x": encoded(picture())} for n in range(40)])
    features = {"n": Fixed(int), "seed": ALL["seed"], "x": Image(4, "random")}
    dataset = TFRecordDataset(path, features, batch_size=99)
    copies = dataset.resample(lambda b: torch.where(b["n"] == 0, 9, 1 / 3), keys="n")
    (first,), (second,) = copies, copies
    assert first["n"].tolist() == sorted(first["n"].tolist()) != second["n"].tolist()
    assert len(first["seed"].unique()) == 22 and len(first["x"][:9].unique(dim=0)) == 9


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("as_windows", [False, True])
def test_remote_copies_are_downloaded_once(tmp_path, compression, as_windows):
    rng = np.random.default_rng(0)
    for file in range(4):
        records = [{"n": 300 * file + n, "pad": rng.bytes(17_000), "t": [1, 2]} for n in range(300)]
        write(tmp_path / f"part-{file}", records, compression)
    with Server(tmp_path) as server:
        urls = [f"{server.url}/part-{file}" for file in range(4)]
        dataset = TFRecordDataset(urls, batch_size=32, shuffle=True, shuffle_buffer_mb=24)
        copies = dataset.resample(lambda b: 2.5 + b["n"] % 9, keys="n")
        copies = copies.windows(1, keys=["t"], per_record=1) if as_windows else copies
        len(copies)  # which scans the lengths
        before = server.sent
        assert sum(len(batch["n"]) for batch in copies) == sum(2.5 + n % 9 for n in range(1200))
        assert server.sent - before < 1.3 * 1200 * 17_000


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b: 2.0 - b["n"], r"record 3 .* the count -1"),
        (lambda b: (b["n"] - 2.0) / (b["n"] - 2), r"record 2 .* the count nan"),
        (lambda b: 1 / b["n"], r"record 0 .* the count inf"),
        (lambda b: 0.01 * b["n"], "add up to 0.06 .* Scale them"),
        (lambda b: 1.0, "one number for each record"),
    ],
)
def test_a_bad_count_names_its_record(tmp_path, function, message):
    with pytest.raises(ValueError, match=message):
        TFRecordDataset(write_documents(tmp_path, [1] * 4)).resample(function, keys="n")


def test_counts_cannot_follow_the_seed(tmp_path):
    with pytest.raises(ValueError, match="give them fractions"):
        TFRecordDataset(write_documents(tmp_path, [1]), ALL).resample(
            lambda b: b["seed"] % 2, keys="seed"
        )


def test_a_split_after_resampling_would_share_records_so_it_is_refused(tmp_path):
    copies = TFRecordDataset(write_documents(tmp_path, [1] * 4)).resample(
        lambda b: b["n"], keys="n"
    )
    with pytest.raises(AttributeError, match="too late for 'random_split'"):
        copies.with_options(seed=1).random_split([0.5, 0.5])


def test_every_allowed_anchor_is_as_likely_as_any_other(tmp_path):
    dataset = TFRecordDataset(write_documents(tmp_path, [16] * 700), ALL, batch_size=9999)
    flagged = dataset.derive(lambda r: {"ok": r["tokens"] % 1000 != 4}, keys="tokens")
    windows = flagged.windows({"tokens": [0, 1]}, stride=2, where="ok", per_record=3)
    seen = collections.Counter(flat(batch["step"].tolist() for _ in range(3) for batch in windows))
    assert sorted(seen) == [0, 2, 6, 8, 10, 12, 14] and all(820 < n < 980 for n in seen.values())


def test_a_function_gets_the_units_seed_and_its_steps_are_padded_like_offsets(tmp_path):
    dataset = TFRecordDataset(write_documents(tmp_path, [5, 3]), ALL, batch_size=3, shuffle=True)
    by_offsets = dataset.windows({"tokens": [-1, 2]}, pad=True)
    chosen = dataset.windows(
        {"tokens": lambda at, *_: at[:, None] + torch.tensor([-1, 2])}, pad=True
    )
    assert plain(list(Loader(chosen, num_workers=1, multiprocessing_context="spawn"))) == plain(
        list(by_offsets)
    )
    for batch in dataset.windows({"tokens": lambda at, length, seed: (seed % length)[:, None]}):
        assert torch.equal(batch["tokens"][:, 0] % 1000, batch["seed"] % (5 - 2 * batch["n"]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda at, length, seed: 0 * at[:, None] + 4,
            r"record 1 .* step 4 at the anchor 0, .* 3 steps",
        ),
        (lambda at, length, seed: at, r"integers of shape \(8, k\)"),
        (lambda at, length, seed: at[:, None] / 2, "returned float32"),
        (lambda at, length, seed: torch.randint(3, (len(at), 9)), "Draw from the seed"),
    ],
)
def test_bad_steps_are_refused(tmp_path, function, message):
    dataset = TFRecordDataset(write_documents(tmp_path, [5, 3]), ALL)
    with pytest.raises((SchemaError, TypeError, ValueError), match=message):
        list(dataset.windows({"tokens": function}))


def test_a_length_that_follows_the_seed_is_refused_for_buckets_but_noise_is_not(tmp_path):
    dataset = TFRecordDataset(write_documents(tmp_path, range(5, 20)), ALL)
    keys = ["tokens", "seed"]
    cut = dataset.derive(lambda r: {"cut": r["tokens"][r["seed"] % 4 :]}, keys=keys)
    with pytest.raises(ValueError, match="bucket by the feature that it is made from"):
        cut.bucket("cut", 40)
    noisy = dataset.derive(lambda r: {"tokens": r["tokens"] + r["seed"] % 2}, keys=keys)
    for buckets in (cut.bucket("tokens", 40), noisy.bucket("tokens", 40)):
        assert sum(len(batch["n"]) for _ in range(2) for batch in buckets) == 30


def test_derived_strings_are_filtered_and_cut_into_windows(tmp_path):
    def words(record):
        return {"name": f"n{record['n']}", "words": [b"%d" % t for t in record["tokens"]]}

    dataset = TFRecordDataset(write_documents(tmp_path, [0, 3, 2]), ALL, batch_size=9)
    named = dataset.derive(words, keys=["n", "tokens"])
    kept = named.filter(lambda batch: [name != "n2" for name in batch["name"]], keys="name")
    (batch,) = kept.windows({"words": [0, 1]})
    assert (batch["name"], batch["words"]) == (["n1"] * 2, [[b"2000", b"2001"], [b"2001", b"2002"]])
    with pytest.raises(ValueError, match="must be the only one"):
        TFRecordDataset(tmp_path, {**ALL, "whole": Payload()})
