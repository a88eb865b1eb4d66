"""Subsets, filters, splits, derived features, statistics and computed specs."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tf2torch
from tests.support.documents import FEATURES, tokens_of, write_documents
from tests.support.helpers import flat, flip, ids_of, numbered, plain, write
from tests.support.images import encoded, picture, png_header
from tests.support.tfds_folders import make_folder
from tf2torch import (
    Fixed,
    Image,
    Loader,
    Ragged,
    RecordId,
    ResidentLoader,
    SchemaError,
    Seed,
    StepId,
    TFRecordDataset,
    VarLen,
    from_tfds,
    mix,
)

LENGTHS = [n % 5 for n in range(50)]


@pytest.fixture
def dataset(tmp_path):
    return TFRecordDataset(write_documents(tmp_path, LENGTHS, 3), FEATURES, batch_size=8)


def column(dataset, key="id"):
    return flat(plain(batch[key]) for batch in dataset)


@pytest.mark.parametrize("spell", [list, set, iter, np.array, torch.tensor])
def test_a_subset_has_its_ids_in_the_files_order_and_leaves_the_dataset_alone(dataset, spell):
    assert column(dataset.subset(spell([40, 3, 17]))) == [3, 17, 40]
    assert column(dataset) == column(dataset, "n") == list(range(50))


def test_record_level_methods_chain_in_any_order(dataset):
    def size(d):
        return d.derive(lambda r: {"size": len(r["tokens"])}, keys=["tokens"])

    def long(d):
        return d.filter(lambda b: b["tokens"].lengths > 2, keys=["tokens"])

    wanted = [n for n in range(10, 30) if LENGTHS[n] > 2]
    for chained in [
        size(long(dataset.subset(range(10, 30)))),
        long(size(dataset)).subset(range(10, 30)),
        size(dataset).subset(range(10, 30)).filter(lambda b: b["size"] > 2, keys="size"),
    ]:
        assert (column(chained), column(chained, "size")) == (wanted, [n % 5 for n in wanted])
        assert chained.features == FEATURES


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        ([3, 50], IndexError, "id 50 is out of range: the files have 50"),
        ([-1], IndexError, "id -1"),
        ([1, 1], ValueError, "1 more than once"),
        ([], ValueError, "empty"),
        ([True, False], TypeError, "flatnonzero"),
        ([0.5], TypeError, "integers"),
        (3, TypeError, "list"),
    ],
)
def test_bad_ids_are_explained(dataset, ids, error, message):
    with pytest.raises(error, match=message):
        dataset.subset(ids)


@pytest.mark.parametrize("key", ["n", "tokens"])
@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (lambda rows: True, ValueError, r"record 0 \(byte 0\).*bool of shape \(\)"),
        (lambda rows: torch.ones(rows, 1, dtype=torch.bool), ValueError, r"one bool for each"),
        (lambda rows: torch.ones(rows), TypeError, "returned float32"),
        (lambda rows: None, TypeError, "returned a NoneType"),
        (lambda rows: [False] * rows, ValueError, "keeps none of the 50"),
    ],
)
def test_a_filter_must_give_one_bool_a_record_and_keep_some(dataset, key, result, error, message):
    with pytest.raises(error, match=message):
        dataset.filter(lambda batch: result(len(batch[key])), keys=[key])


def test_scalars_are_scanned_once_and_a_function_is_never_cached(dataset, monkeypatch):
    def below(limit):
        return dataset.filter(lambda batch: batch["n"] < limit, keys=["n"])

    first, _ = below(3), dataset.statistics("n")
    with monkeypatch.context() as patch:
        patch.delattr("tf2torch.engine.parser.Parser.start_assembling")
        second, mean = below(5), dataset.statistics("n")["n"].mean
    assert (column(first), column(second), mean.tolist()) == ([0, 1, 2], [0, 1, 2, 3, 4], [24.5])


def test_a_scan_reads_only_its_keys_so_a_filter_can_remove_misfits(tmp_path):
    path = write(tmp_path / "data", [{"ok": 1, "x": [1, 2]}, {"ok": 0, "x": [1]}])
    dataset = TFRecordDataset(path, {"ok": Fixed(bool), "x": Fixed(int, (2,))})
    sound = dataset.filter(lambda batch: batch["ok"], keys=["ok"])
    assert [row["x"].tolist() for row in sound.windows(1, keys=["x"])] == [[1], [2]]


def test_under_skip_a_filter_leaves_out_what_it_cannot_read(tmp_path):
    images = [encoded(picture(4, 4))] * 3 + [b"no image"]
    path = write(tmp_path / "data", [{"n": n, "image": x} for n, x in enumerate(images)])
    flip(path, 20)
    dataset = TFRecordDataset(path, {"n": Fixed(int), "image": Image()}, on_error="skip")
    sized = dataset.subset([1, 2, 3]).derive(lambda r: {"w": r["image"].shape[2]}, keys="image")
    for source, key, wanted in [(dataset, "n", 3), (dataset, "n", 3), (dataset, "image", 2)]:
        with pytest.warns(UserWarning, match="Skipped 1"):
            assert len(source.filter(lambda b, k=key: [True] * len(b[k]), keys=key)) == wanted
    with pytest.warns(UserWarning, match="Skipped 1"):
        assert [(int(row["n"]), int(row["w"])) for row in sized] == [(1, 4), (2, 4)]


@pytest.mark.parametrize("fractions", [[0.5, 0.5], [0.33, 0.33, 0.34], [0.9, 0.095, 0.005], [1]])
def test_splits_are_disjoint_whole_and_sized_to_within_one(dataset, fractions):
    parts = [column(part) for part in dataset.random_split(fractions)]
    assert sorted(flat(parts)) == list(range(50))
    assert all(abs(len(p) - 50 * f) < 1 for p, f in zip(parts, fractions, strict=True))
    assert parts == [column(part) for part in dataset.random_split(fractions)]
    assert len(parts) == 1 or parts != [column(x) for x in dataset.random_split(fractions, seed=1)]
    with pytest.raises(ValueError, match="add up to 1"):
        dataset.random_split([*fractions, 0.1])


def test_derive_sees_a_whole_record_and_batches_as_its_results_vary(tmp_path):
    def summarise(record):
        assert record["tokens"].tolist() == tokens_of(record["n"], LENGTHS[record["n"]])
        record["n"] += 100  # which must not reach the batch
        total = record["tokens"].cumsum(0)
        return {"total": total, "pair": np.array([1.0, len(total)]), "tokens": total[:1]}

    folder = write_documents(tmp_path, LENGTHS)
    features = {**FEATURES, "tokens": VarLen(int, pad=-1)}
    dataset = TFRecordDataset(folder, features, batch_size=3, transform=lambda b: (b["n"], b))
    numbers, batch = next(iter(dataset.derive(summarise, keys=["tokens", "n"])))
    assert isinstance(batch["total"], Ragged) and isinstance(batch["pair"], torch.Tensor)
    assert plain(batch) == {
        "n": numbers.tolist(),
        "tokens": [[], [2000], [3000]],
        "id": [0, 1, 2],
        "total": [[], [2000], [3000, 6001]],
        "pair": [[1, 0], [1, 1], [1, 2]],
    }


def test_a_result_that_varies_only_after_the_sample_loses_nothing(dataset):
    derived = dataset.derive(lambda r: {"x": torch.ones(1 + (r["n"] == 45))}, keys=["n"])
    assert column(derived, "x") == [[1.0] * (1 + (n == 45)) for n in range(50)]


@pytest.mark.parametrize(
    ("late", "message"),
    [
        (None, "returned None. It must return a dict"),
        ({"x": "text"}, "'x' from derive's function is str .* other records torch.int64"),
        ({"x": {}}, "'x' from derive's function is a dict"),
        ({"y": 1}, r"the keys \['y'\], but for others \['x'\]"),
        ({"x": 1.5}, "is torch.float32 .* other records torch.int64"),
        ({"x": torch.tensor([1])}, r"of shape \(1,\)"),
    ],
)
@pytest.mark.parametrize("record", [1, 45])
def test_a_bad_result_of_derive_names_its_record(tmp_path, late, message, record):
    dataset = TFRecordDataset(write_documents(tmp_path, LENGTHS), FEATURES, batch_size=8)
    with pytest.raises(SchemaError, match=message) as raised:
        list(dataset.derive(lambda r: late if r["n"] == record else {"x": 1}, keys=["n"]))
    assert raised.value.record == record


def test_derive_must_keep_the_steps_of_a_per_step_feature(tmp_path):
    dataset = TFRecordDataset(write(tmp_path / "data", [({}, {"x": [1, 2, 3]})]))
    with pytest.raises(SchemaError, match=r"record 0 .*\(2,\), but the record has 3 steps"):
        list(dataset.derive(lambda r: {"x": r["x"][1:]}, keys=["x"]))
    renamed = dataset.derive(lambda r: {"y": r["x"][1:]}, keys=["x"])
    assert plain(list(renamed)) == [{"x": [1, 2, 3], "y": [2, 3]}]
    with pytest.raises(SchemaError, match=r"'y' has 2 steps, but 'x' has 3. To leave it whole"):
        list(renamed.windows({"y": [0]}))


def test_derive_runs_in_spawned_workers(dataset):
    doubled = dataset.derive(lambda r: {"n": 2 * r["n"]}, keys=["n"])
    loader = Loader(doubled, num_workers=1, multiprocessing_context="spawn")
    assert column(loader, "n") == list(range(0, 100, 2))


def test_statistics_equal_numpys(tmp_path):
    rng = np.random.default_rng(0)
    steps = [1e6 + rng.normal(size=(n % 7, 3)).astype(np.float32) for n in range(40)]
    fixed = rng.integers(99, size=(40, 2))
    for file in (0, 1):
        records = ({"v": steps[n].ravel(), "f": fixed[n], "n": n} for n in range(file, 40, 2))
        write(tmp_path / f"part-{file}", records)
    features = {"v": VarLen(Fixed(float, (3,)), pad=0), "f": Fixed(int, (2,)), "n": Fixed(int)}
    dataset = TFRecordDataset(tmp_path, features, rank=1, world_size=2, transform=print)
    dataset = dataset.filter(lambda b: b["n"] < 30, keys="n")
    dataset = dataset.derive(lambda r: {"first": r["v"][:, 0]}, keys="v")
    found = dataset.statistics(["v", "f", "n", "first"])
    joined = np.concatenate(steps[:30]).astype(float)
    wanted = {"v": joined, "f": fixed[:30], "n": np.c_[:30], "first": joined[:, :1]}
    for key, rows in wanted.items():
        quantiles = np.quantile(rows, [0.01, 0.99], axis=0)
        reference = [rows.mean(0), rows.std(0), rows.min(0), rows.max(0), *quantiles]
        own = [getattr(found[key], name) for name in ("mean", "std", "min", "max", "q01", "q99")]
        assert found[key].count == len(rows)
        torch.testing.assert_close(own, [torch.tensor(x, dtype=torch.float64) for x in reference])


def test_quantiles_of_much_data_come_from_a_bounded_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("tf2torch.shaping.moments._EXACT_NUMBERS", 20_000)
    path = write(tmp_path / "data", ({"x": row} for row in np.arange(200_000).reshape(20, -1)))
    found = TFRecordDataset(path, {"x": VarLen(int)}).statistics("x")["x"]
    assert (found.count, found.mean.item(), found.max.item()) == (200_000, 99_999.5, 199_999)
    assert 0 < abs(found.q01.item() - 1999.99) < 600 > abs(found.q99.item() - 197_999.01)


def test_statistics_refuses_what_is_no_number(tmp_path):
    dataset = TFRecordDataset(write(tmp_path / "data", [{"text": "a"}]))
    with pytest.raises(TypeError, match="needs numbers, but 'text'"):
        dataset.statistics(["text"])
    with pytest.raises(ValueError, match="Did you mean 'text'"):
        dataset.statistics(["txet"])


def test_record_ids_number_a_slice_of_tfds_and_feed_subset(tmp_path):
    options = {"features": {"rid": RecordId()}, "batch_size": 9}
    dataset = from_tfds(make_folder(tmp_path), "train[4:]+train[1:4]", **options)
    assert (column(dataset, "rid"), column(dataset)) == ([0, 1, 2, 3], [4, 1, 2, 3])
    chosen = dataset.subset([0, 1, 3]).filter(lambda b: b["rid"] * b["id"] > 0, keys=["id", "rid"])
    assert (column(chosen), chosen.class_names) == ([1, 3], dataset.class_names)


def test_a_seed_depends_on_the_seed_the_epoch_and_the_unit_alone(tmp_path):
    folder = write_documents(tmp_path, LENGTHS, 2)

    def make(**options):
        return TFRecordDataset(folder, {**FEATURES, "seed": Seed()}, **{"batch_size": 7, **options})

    def seeds(dataset, epoch=0):
        dataset.set_epoch(epoch)
        batches = list(dataset)
        return dict(zip(column(batches), column(batches, "seed"), strict=True))

    first = seeds(make())
    assert (
        first == seeds(make(batch_size=3)) == {int(r["id"]): int(r["seed"]) for r in make().records}
    )
    assert seeds(make().subset([4, 30])) == {4: first[4], 30: first[30]}
    others = [seeds(make(), 1), seeds(make(seed=1))]
    assert len({seed for each in (first, *others) for seed in each.values()}) == 150
    of_windows = column(make().windows(1, keys=["tokens"]), "seed")
    assert len(set(of_windows)) == sum(LENGTHS) and min(of_windows) >= 0
    assert len(set(column(mix([make().subset(range(7))], [1], steps=3), "seed"))) == 21
    noisy = make().derive(lambda r: {"x": r["tokens"] + r["seed"] % 2}, keys=["tokens", "seed"])
    with pytest.raises(ValueError, match=r"'seed'.*Do that work in a transform"):
        noisy.pack("x", 4)


def test_what_cannot_be_shaped_says_why(tmp_path, dataset):
    unindexed = TFRecordDataset(tmp_path, index=False)
    for call in [
        lambda: unindexed.subset([0]),
        lambda: unindexed.filter(bool, keys="n"),
        lambda: unindexed.random_split([1]),
        lambda: unindexed.derive(dict, keys="n"),
        lambda: unindexed.statistics("n"),
        lambda: unindexed.pack("tokens", 4),
        lambda: unindexed.bucket("tokens", 4),
        lambda: TFRecordDataset(tmp_path, FEATURES, index=False),
    ]:
        with pytest.raises(ValueError, match="index=True"):
            call()
    with pytest.raises(ValueError, match=r"In place of bytes, pass .*Payload"):
        TFRecordDataset(tmp_path, bytes).filter(bool, keys="n")
    with pytest.raises(AttributeError, match="first; then resample"):
        dataset.pack("tokens", 4).filter(bool, keys="n")


def test_a_transform_that_returns_none_is_pointed_to_filter(tmp_path, dataset):
    with pytest.warns(UserWarning, match=r"returned None.*dataset\.filter"):
        assert list(TFRecordDataset(tmp_path, transform=lambda _: None)) == [None] * 50


def test_reprs_say_what_is_held(dataset):
    packs = dataset.filter(lambda b: b["n"] < 10, keys="n").pack("tokens", 4)
    assert repr(dataset).splitlines()[1:] == [f"  {k}: {spec!r}" for k, spec in FEATURES.items()]
    for thing, text in [
        (dataset, "and 2 more, batch_size=8): 50 records"),
        (packs, ".filter(keys=['n']).pack(['tokens'], 4): 5 packed rows\n  tokens: VarLen"),
        (dataset.records, "50 records with the features ['n', 'tokens', 'id']"),
        (mix([packs, packs], [3, 1], steps=9), "9 steps an epoch; 75% from 5 packed rows, 25%"),
        (Loader(packs, device="cpu"), "Loader(epoch=0, num_workers=0, device='cpu') of TFRec"),
        (Loader(DataLoader([1])), "DataLoader"),
        (ResidentLoader(packs, 2), "5 rows, in order, in batches of 2\n  data['tokens']: torch.in"),
        (tf2torch.TFDataset(write, steps=3), "TFDataset(write, steps=3)"),
    ]:
        assert text in repr(thing)


def test_a_result_that_varies_with_a_sequence_is_ragged_even_if_all_are_alike(tmp_path):
    path = write(tmp_path / "a", [({}, {"x": np.ones((10, 3))})] * 4)

    def derived(record):
        return {"steps": record["x"].diff(dim=0), "head": record["x"][:8], "last": record["x"][-1]}

    found = TFRecordDataset(path).derive(derived, keys="x").statistics(["steps", "head", "last"])
    counts = {key: (each.count, *each.mean.shape) for key, each in found.items()}
    assert counts == {"steps": (36, 3), "head": (32, 3), "last": (4, 3)}


def test_an_error_in_derive_names_its_record_and_keeps_its_cause(tmp_path):
    path = write(tmp_path / "a", [{"n": n} for n in range(100)])
    with pytest.raises(SchemaError, match=r"record 60 .*ZeroDivisionError") as caught:
        list(
            TFRecordDataset(path).derive(
                lambda r: {"x": torch.tensor(1 / (60 - int(r["n"])))}, keys="n"
            )
        )
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_torchs_random_split_is_sent_to_the_datasets_own(tmp_path):
    dataset = TFRecordDataset(numbered(tmp_path, [10]))
    part, _ = torch.utils.data.random_split(dataset, [0.9, 0.1])
    with pytest.raises(NotImplementedError, match=r"own subset\(\) or random_split\(\)"):
        next(iter(torch.utils.data.DataLoader(part)))


def test_splits_of_datasets_with_other_options_do_not_overlap(tmp_path):
    folder = numbered(tmp_path, [30, 20])
    train = TFRecordDataset(folder, batch_size=4, shuffle=True, seed=3).random_split([0.9, 0.1])[0]
    valid = TFRecordDataset(folder, batch_size=7, even=False).random_split([0.9, 0.1])[1]
    assert sorted(ids_of(train) + ids_of(valid)) == list(range(50))


def test_derive_may_change_its_input_in_place(tmp_path):
    path = write(tmp_path / "a", [{"x": [n] * n} for n in (1, 2, 3)])
    dataset = TFRecordDataset(path, batch_size=3)
    derived = dataset.derive(lambda record: {"y": record["x"].mul_(2)}, keys=["x"])
    for _ in range(2):
        (batch,) = derived
        assert batch["x"].tolist() == [[1], [2, 2], [3, 3, 3]]
        assert batch["y"].tolist() == [[2], [4, 4], [6, 6, 6]]


@pytest.mark.parametrize("spec", [Seed(), StepId(), Image(1, "random")], ids=repr)
def test_before_windows_derive_refuses_what_differs_between_them(tmp_path, spec):
    path = write(tmp_path / "a", [{"x": [1, 2, 3], "varies": png_header(1)}])
    dataset = TFRecordDataset(path, {"x": VarLen(torch.int64), "varies": spec})
    derived = dataset.derive(lambda record: {"y": record["varies"]}, keys=["varies"])
    with pytest.raises(ValueError, match="differs between units"):
        derived.windows(2, keys=["x"])
