import json
import zlib

import numpy as np
import pytest

from tests.support.helpers import PUBLIC, flat, ids_of, needs_public_data, plain, run_script, write
from tests.support.server import Server
from tests.support.tfds_folders import make_folder
from tf2torch import CorruptRecordError, Image, SchemaError, from_tfds, to_torch
from tf2torch.schema.schema import Schema
from tf2torch.tfds.features import spec_of
from tf2torch.tfds.tree import flatten

ZOO = PUBLIC / "tfds/toy_zoo/small/1.0.0"
BRIDGE = PUBLIC / "corpus/octo-models+octo/bridge_dataset/1.0.0"


def theirs(tfds, folder, split):
    in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return [
        flattened(to_torch(x))
        for x in tfds.builder_from_directory(folder).as_dataset(split=split, read_config=in_order)
    ]


def flattened(nest, prefix=""):
    if not isinstance(nest, dict):
        return {prefix[1:]: nest}
    return {
        key: value
        for name, inner in nest.items()
        for key, value in flattened(inner, f"{prefix}/{name}").items()
    }


def assert_equals_tfds(tfds, folder, split):
    images = {
        leaf.key
        for leaf in flatten(json.loads((folder / "features.json").read_text()))
        if leaf.kind == "Image"
    }
    expected, dataset = theirs(tfds, folder, split), from_tfds(folder, split)
    assert len(dataset) == len(expected)
    for ours, wanted in zip(dataset, expected, strict=True):
        assert ours.keys() == wanted.keys()
        for key, value in wanted.items():
            if key in images and value.numel():
                assert ours[key].dtype == value.dtype
                assert np.array_equal(ours[key].movedim(-3, -1), value), key
            else:
                assert plain(ours[key]) == plain(value), key
                assert getattr(ours[key], "dtype", None) == getattr(
                    value, "dtype", getattr(ours[key], "dtype", None)
                ), key
    batches = [plain(batch) for batch in from_tfds(folder, split, batch_size=4)]
    for key in expected[0].keys() - images:
        assert flat(batch[key] for batch in batches) == [plain(wanted[key]) for wanted in expected]


@needs_public_data
@pytest.mark.parametrize(
    "folder",
    [ZOO, PUBLIC / "tfds/toy_rlds/1.0.0", PUBLIC / "tfds/toy_optional/1.0.0", BRIDGE],
    ids=lambda p: p.parent.name,
)
def test_a_prepared_folder_equals_what_tfds_returns(tfds, folder):
    if "optional" in str(folder):  # TFDS cannot read its own optional Text back from the folder
        first, *_, last = plain(list(from_tfds(folder, "train")))
        absent = [r for r in plain(list(from_tfds(folder, "train"))) if r["opt_t"] == -(2**31)]
        assert (first.keys(), absent[0]["opt_text"], absent[0]["opt_s"]) == (
            last.keys(),
            b"",
            np.finfo(np.float32).min,
        )
    else:
        assert_equals_tfds(tfds, folder, "all")


def test_video_translations_and_encoded_tensors_equal_what_tfds_returns(tfds, tmp_path):
    f, rng = tfds.features, np.random.default_rng(0)
    features = f.FeaturesDict(
        {
            "video": f.Video((None, 4, 6, 3)),
            "clip": f.Sequence(f.Image(shape=(4, 6, 3), dtype=np.uint16), length=2),
            "texts": f.TranslationVariableLanguages(["de", "en"]),
            "wide": f.Tensor(shape=(2, None), dtype=np.int16),
            "boxes": f.Sequence(f.Tensor(shape=(None, None), dtype=np.float32, encoding="bytes")),
        }
    )
    examples = [
        {
            "video": list(rng.integers(256, size=(n, 4, 6, 3), dtype=np.uint8)),
            "clip": list(rng.integers(65536, size=(2, 4, 6, 3), dtype=np.uint16)),
            "texts": {"de": ["eins", "zwei"][:n], "en": "é"},
            "wide": np.arange(2 * n, dtype=np.int16).reshape(2, n),
            "boxes": [np.ones((2, 3), np.float32)] * n,
        }
        for n in (1, 2)
    ]
    write(
        tmp_path / "made-train.tfrecord-00000-of-00001", map(features.serialize_example, examples)
    )
    features.save_config(tmp_path)
    (tmp_path / "dataset_info.json").write_text(
        json.dumps(
            {
                "name": "made",
                "version": "1.0.0",
                "splits": [{"name": "train", "shardLengths": ["2"]}],
            }
        )
    )
    for ours, wanted in zip(from_tfds(tmp_path, "train"), examples, strict=True):
        assert all(
            np.array_equal(ours[key].movedim(1, -1), wanted[key]) for key in ("video", "clip")
        )
        assert plain([ours["wide"], ours["boxes"]]) == plain([wanted["wide"], wanted["boxes"]])
        assert (ours["texts/language"][-1], ours["texts/translation"][-1]) == (b"en", "é".encode())


@needs_public_data
@pytest.mark.parametrize(
    "path", sorted(PUBLIC.glob("corpus/**/features.json")), ids=lambda p: p.parts[-3]
)
def test_every_public_features_file_loads_with_the_stored_keys_that_tfds_expects(tfds, path):
    specs = {leaf.key: spec_of(leaf) for leaf in flatten(json.loads(path.read_text()))}
    assert None not in specs.values()
    if "subwords" in str(path):  # which TFDS itself no longer loads
        assert specs.keys() == {"label", "text"}
        return
    stored = flattened(
        tfds.features.FeatureConnector.from_config(path.parent).get_serialized_info()
    )
    assert {column.key.split("/ragged_")[0] for column in Schema(specs).columns} == stored.keys()


@needs_public_data
@pytest.mark.parametrize(
    "split",
    [
        "train[:25%]",
        "train[35%:-15%]",
        "train[-3:]+test",
        "train[2:8] + train[:3]",
        "train[1shard]",
        "train[1shard:]",
    ],
)
def test_a_slice_picks_the_records_that_tfds_picks(tfds, split):
    expected = ids_of(theirs(tfds, ZOO, split))
    assert ids_of(from_tfds(ZOO.parents[1], split, select="id")) == expected
    assert sorted(
        ids_of(from_tfds(ZOO, split, select="id", shuffle="block", batch_size=3))
    ) == sorted(expected)


@needs_public_data
def test_select_overrides_class_names_and_windows(monkeypatch):
    dataset = from_tfds(
        ZOO,
        "train",
        select=["image", "objects", "label"],
        features={"image": Image(5)},
        batch_size=2,
    )
    assert list(dataset.features) == [
        "image",
        "label",
        "objects/bbox",
        "objects/is_crowd",
        "objects/label",
    ]
    assert next(iter(dataset))["image"].shape == (2, 3, 5, 5)
    assert {key: len(names) for key, names in dataset.class_names.items()} == {
        "label": 3,
        "objects/label": 2,
    }
    for options, message in [
        ({"select": "imgae"}, "Did you mean 'image'"),
        ({"split": "val"}, "'train', 'test'"),
        ({"split": "train[:11]"}, "outside"),
        ({"split": "train[3]"}, "Cannot read"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_tfds(ZOO, **{"split": "train", **options})

    episodes = from_tfds(
        PUBLIC / "tfds/toy_rlds", "train", features={"steps/observation/image": Image(4)}
    )
    wanted = [
        {key: plain(v[t : t + 3] if key.startswith("steps") else v) for key, v in e.items()}
        for e in episodes
        for t in range(len(e["steps/action"]) - 2)
    ]
    assert plain(list(episodes.windows(3))) == wanted


@pytest.mark.parametrize("remote", [False, True])
def test_shard_lengths_spare_the_scan_and_are_checked(tmp_path, monkeypatch, remote):
    with Server(tmp_path) as server:
        path = server.url + "/" if remote else tmp_path
        make_folder(tmp_path)
        with monkeypatch.context() as patch:
            patch.delattr("tf2torch.formats.tfrecord.index.indexer.scan_file")
            assert len(from_tfds(path, "train")) == 5
        assert sorted(ids_of(from_tfds(path, "train", shuffle=True))) == list(range(5))
        for counts in [(3, 1), (3, 3), (3, 0)]:
            make_folder(tmp_path, counts=counts)
            with pytest.raises(
                CorruptRecordError, match=f"00001-of-00002 holds .* says {counts[1]}"
            ):
                list(from_tfds(path, "train"))
        (tmp_path / "made-train.tfrecord-00001-of-00002").unlink()
        with pytest.raises(FileNotFoundError, match=r"missing: .*00001-of-00002"):
            from_tfds(path, "train")


def test_an_unknown_type_comes_as_stored_with_a_warning(tmp_path):
    make_folder(
        tmp_path, ({"pythonClassName": "mine.Custom", "jsonFeature": {"json": "{}"}}, [1.0, 2.0])
    )
    with pytest.warns(UserWarning, match=r"'x' \(Custom\)"):
        assert next(iter(from_tfds(tmp_path, "train")))["x"].tolist() == [1.0, 2.0]


def test_limits_on_inflating_and_nesting_refuse_quickly(tmp_path):
    small = {
        "pythonClassName": "Tensor",
        "tensor": {"shape": {"dimensions": ["4"]}, "dtype": "uint8", "encoding": "zlib"},
    }
    with pytest.raises(SchemaError, match="inflates to more than 4 bytes"):
        list(from_tfds(make_folder(tmp_path, (small, zlib.compress(bytes(10**7)))), "train"))
    for _ in range(40):
        small = {"pythonClassName": "Sequence", "sequence": {"feature": small}}
    with pytest.raises(ValueError, match="nest more than 32"):
        from_tfds(make_folder(tmp_path, (small, b"")), "train")
    (tmp_path / "features.json").write_text("[" * 100_000)
    with pytest.raises(ValueError, match="not valid JSON"):
        from_tfds(tmp_path, "train")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_metadata_reads_the_same_however_it_was_saved(tmp_path, encoding):
    for path in make_folder(tmp_path).iterdir():
        if path.suffix in (".json", ".txt"):
            path.write_bytes(
                (path.read_text("utf-8") + "\n\n").replace("\n", "\r\n").encode(encoding)
            )
    assert from_tfds(tmp_path, "train").class_names == {"étiquette": ["café", "naïve"]}


def test_names_in_another_encoding_are_refused_by_name(tmp_path):
    (make_folder(tmp_path) / "étiquette.labels.txt").write_text("café\nnaïve\n", "utf-16")
    with pytest.raises(ValueError, match=r"labels\.txt is not UTF-8"):
        from_tfds(tmp_path, "train")


def test_tfds_folders_need_no_tensorflow_and_no_utf8_locale(tmp_path):
    code = """
        import json, sys, tf2torch

        dataset = tf2torch.from_tfds(sys.argv[1], "train")
        print(json.dumps([len(list(dataset)), dataset.class_names, "tensorflow" in sys.modules]))
    """
    env = {"LC_ALL": "C"}
    found = run_script(tmp_path, code, make_folder(tmp_path / "made"), env=env)
    assert found == [5, {"étiquette": ["café", "naïve"]}, False]


@pytest.mark.parametrize("description", [None, '{"pythonClassName": "mine.Everything"}'])
def test_a_folder_whose_features_are_not_described_comes_as_stored(tmp_path, description):
    (make_folder(tmp_path) / "features.json").unlink()
    if description:
        (tmp_path / "features.json").write_text(description)
    with pytest.warns(UserWarning, match="come as stored"):
        assert ids_of(from_tfds(tmp_path, "train")) == list(range(5))


@pytest.mark.parametrize(
    ("text", "names"),
    [("\nb\nc\n", ["", "b", "c"]), ("a\n\nb\nc\n\n", ["a", "b", "c"]), ("a\nb\n", None)],
)
def test_class_names_must_fit_the_declared_count(tmp_path, text, names):
    label = {"python_class_name": "ClassLabel", "class_label": {"num_classes": "3"}}
    (make_folder(tmp_path, (label, 2)) / "x.labels.txt").write_text(text)
    if names:
        assert from_tfds(tmp_path, "train").class_names["x"] == names
    else:
        with pytest.raises(ValueError, match=r"2 names, but features\.json declares 3"):
            from_tfds(tmp_path, "train")


def test_an_unfinished_newer_version_and_protobufs_own_spelling_change_nothing(tmp_path):
    info = make_folder(tmp_path / "1.0.0") / "dataset_info.json"
    info.write_text(info.read_text().replace("shardLengths", "shard_lengths"))
    (tmp_path / "1.1.0").mkdir()
    assert len(from_tfds(tmp_path, "train[1:]")) == 4


def test_tfds_metadata_of_over_64_mib_is_refused(tmp_path):
    with open(tmp_path / "dataset_info.json", "wb") as file:
        file.truncate((64 << 20) + 1)
    with pytest.raises(ValueError, match=f"limit for it is {64 << 20}"):
        from_tfds(tmp_path, "train")
