"""What `to_tfds` writes, `from_tfds` and TFDS itself read with equal values."""

import json

import numpy as np
import PIL.Image
import pytest
import torch

from tests.support.helpers import PUBLIC, needs_public_data, plain, write
from tests.support.images import encoded, picture
from tf2torch import (
    CropBox,
    Fixed,
    Image,
    Lookup,
    Mask,
    RandomCrop,
    Raw,
    TFRecordDataset,
    VarLen,
    from_tfds,
    to_tfds,
)

DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "float32", "float64", "complex64"]


def record(n):
    rng = np.random.default_rng(n)
    return {
        "n": n,
        "score": n / 4 if n else 0,
        "text": f"é {n}",
        "blob": bytes([n, 255]),
        "words": ["a", "bc", ""][: n % 4],
        "tokens": list(range(n % 5)),
        "boxes": rng.random((n % 3, 4), np.float32),
        "wide": torch.ones(2, 1 + n % 3, dtype=torch.int16),
        "photo": rng.integers(256, size=(3, 5 + n % 2, 6 + n % 3), dtype=np.uint8),
        "sentences": [[1, 2], [3], []][: 1 + n % 3],
        "nested": {"a": {"b": np.float64(n / 3)}, "pair": [[n, 1], [2, 3]]},
        "typed": {name: (rng.random((2, 3)) * 99).astype(name) for name in DTYPES},
        "steps": [
            {
                "action": rng.random(7, np.float32),
                "is_last": t == n % 4 - 1,
                "observation": {"points": np.ones((t + 1, 3), np.float32), "say": f"step {t}"},
                "tags": ["x"] * t,
            }
            for t in range(n % 4)
        ],
    }


def png(pixels):
    return encoded(PIL.Image.fromarray(pixels))


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(inner) for key, inner in value.items()}
    if hasattr(value, "element_spec"):
        return list(map(as_lists, value))
    value = value.to_list() if hasattr(value, "to_list") else value
    value = plain(value.numpy() if type(value).__name__ == "EagerTensor" else value)
    if isinstance(value, list):
        return list(map(as_lists, value))
    return value.encode() if isinstance(value, str) else value


def read_by_tfds(tfds, folder, split):
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return as_lists(tfds.builder_from_directory(folder).as_dataset(split, read_config=config))


def at(record, key):
    name, _, rest = key.partition("/")
    if isinstance(record, list):
        return [at(step, key) for step in record]
    return at(record[name], rest) if rest else record[name]


def test_every_kind_of_value_comes_back_from_both_readers(tfds, tmp_path):
    folder, records = tmp_path / "My Data/1.2.0", [record(n) for n in range(24)]
    assert len(to_tfds(iter(records), folder, "train", shard_mb=0.005)) > 2
    assert read_by_tfds(tfds, folder, "train") == as_lists(records)
    ours = list(from_tfds(folder.parent, "train"))
    for key in ours[0]:
        assert as_lists([each[key] for each in ours]) == as_lists([at(r, key) for r in records]), (
            key
        )
    assert [str(ours[0][f"typed/{name}"].dtype)[6:] for name in DTYPES] == DTYPES
    features = tfds.builder_from_directory(folder).info.features
    assert isinstance(features["steps"], tfds.features.Dataset)
    assert (features["photo"].shape, features["typed"]["int8"].shape) == ((3, None, None), (2, 3))

    to_tfds(from_tfds(folder, "train"), tmp_path / "copy", "test")
    assert read_by_tfds(tfds, tmp_path / "copy", "test") == as_lists(records)


def test_images_and_class_names_are_declared_by_specs(tfds, tmp_path):
    pixels = [np.array(picture(8 + n, 9)) for n in range(3)]
    given = [PIL.Image.fromarray(pixels[0]), png(pixels[1]), pixels[2].transpose(2, 0, 1)]
    records = [{"image": x, "label": y} for x, y in zip(given, ["dog", 0, "dog"], strict=True)]
    features = {"image": Image(), "label": Lookup(["cat", "dog"])}
    for split, some in [("train", records[::2]), ("test", records[1:2])]:
        to_tfds(some, tmp_path, split, features=features)
    expected = [{"image": pixels[n].tolist(), "label": int(n != 1)} for n in (0, 2, 1)]
    assert read_by_tfds(tfds, tmp_path, "train+test") == expected
    assert tfds.builder_from_directory(tmp_path).info.features["label"].names == ["cat", "dog"]
    assert from_tfds(tmp_path, "test").class_names == {"label": ["cat", "dog"]}
    with pytest.raises(ValueError, match="other class names"):
        to_tfds(records[:1], tmp_path, "more", features={"label": Lookup(["dog", "cat"])})


def test_a_size_may_turn_out_to_vary_late_or_in_another_split(tfds, tmp_path):
    def records(odd):
        return [
            {"t": [1] * (2 + (n == odd)), "x": np.ones((2, 3 + (n == odd)))} for n in range(600)
        ]

    to_tfds(records(None), tmp_path, "train")
    assert from_tfds(tmp_path, "train").features["t"] == Fixed(int, (2,))
    to_tfds(records(500), tmp_path, "test")
    assert read_by_tfds(tfds, tmp_path, "train+test") == as_lists(records(None) + records(500))


@pytest.mark.parametrize(
    ("late", "message"),
    [
        ({"x": np.ones((3, 4))}, "'x' in row 300: its shape varies more"),
        ({"x": np.ones((2, 3), np.float32)}, "'x' in row 300: it is float32 here, but float64"),
        ({"x": np.ones(2)}, r"'x' in row 300: it has 1 dimension\(s\) here"),
        ({"x": None}, "'x' in row 300: it is None"),
        ({}, "'x' in row 300: it is missing"),
        ({"x": np.ones((2, 3)), "y": 1}, "'y' in row 256: it is missing"),
        (("a", "tuple"), "row 300: to_tfds needs dicts"),
    ],
)
def test_bad_input_names_its_key_and_row_and_changes_nothing(tmp_path, late, message):
    records = [{"x": np.ones((2, 3))}] * 300
    to_tfds(records[:1], tmp_path, "train")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        to_tfds([*records, late], tmp_path, "train")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
    if "such as" in str(caught.value):
        spec = eval(str(caught.value).partition("such as")[2], {"Raw": Raw, "torch": torch})
        to_tfds([*records, late], tmp_path, "train", features={"x": spec})
        assert from_tfds(tmp_path, "train").records[300]["x"].shape == (3, 4)


def test_a_source_may_reuse_its_array_or_never_raise_at_its_end(tmp_path):
    class Endless(torch.utils.data.Dataset):
        array = np.zeros(1)

        def __len__(self):
            return 3

        def __getitem__(self, index):
            self.array[0] = index
            return {"x": self.array}

    to_tfds(Endless(), tmp_path, "train")
    assert plain(list(from_tfds(tmp_path, "train"))) == [{"x": [n]} for n in range(3)]


def test_a_datasets_units_become_records_whatever_its_batching(tmp_path):
    path = write(tmp_path / "a", [{"t": list(range(1, n))} for n in range(2, 9)])
    options = {"batch_size": 4, "drop_last": True, "shuffle": True}
    packs = TFRecordDataset(path, {"t": VarLen(torch.int32)}, **options).pack("t", 5)
    to_tfds(packs, tmp_path / "packs", "train")
    expected = plain(list(packs.with_options(batch_size=None, drop_last=False)))
    assert plain(list(from_tfds(tmp_path / "packs", "train"))) == expected and len(expected) == 6
    with pytest.raises(ValueError, match=r"with_options\(rank=0, world_size=1\)"):
        to_tfds(packs.with_options(rank=1, world_size=2), tmp_path / "packs", "half")
    with pytest.raises(ValueError, match="has no record"):
        to_tfds([], tmp_path / "packs", "none")
    assert len(json.loads((tmp_path / "packs/dataset_info.json").read_text())["splits"]) == 1


@pytest.mark.parametrize("layout", ["first", "last", "grey", "varying", "steps"])
def test_an_image_over_stored_pixels_equals_one_over_their_png(tmp_path, code_path, layout):
    pixels = [np.array(picture(40, 50 + n * (layout == "varying"))) for n in range(4)]
    pixels = [x[: 30 + n] if layout == "varying" else x for n, x in enumerate(pixels)]
    pixels = [x[..., 0] for x in pixels] if layout == "grey" else pixels
    stored = [x if layout in ("last", "grey") else x.transpose(2, 0, 1) for x in pixels]
    key, found = "steps/x" if layout == "steps" else "x", []
    for name, values in [("pixels", stored), ("png", list(map(png, pixels)))]:
        records = [{"steps": [{"x": x}] * 2} if layout == "steps" else {"x": x} for x in values]
        to_tfds(records, tmp_path / name, "train", features={key: Image()} if name == "png" else {})
        for spec in (Image(16, RandomCrop(flip=True)), Image(), Image((20, 9), mode="L")):
            features = {key: spec, "box": CropBox(key)}
            dataset = from_tfds(tmp_path / name, "train", features=features, batch_size=3)
            found += [plain(list(dataset.windows(2) if layout == "steps" else dataset))]
    assert found[:3] == found[3:]
    if layout == "grey":
        masks = from_tfds(tmp_path / "pixels", "train", features={"x": Mask()})
        assert plain([each["x"] for each in masks]) == plain(pixels)


def test_an_image_over_what_are_no_pixels_is_refused(tmp_path):
    to_tfds([{"x": np.ones((5, 5, 3), np.float32)}], tmp_path, "train")
    with pytest.raises(ValueError, match=r"float32 tensor of shape .* needs an image, or uint8"):
        from_tfds(tmp_path, "train", features={"x": Image(4)})


@needs_public_data
@pytest.mark.parametrize("keeps_files", [False, True])
def test_the_bridge_folder_is_filtered_and_rewritten_as_rlds(tfds, tmp_path, keeps_files):
    folder = PUBLIC / "corpus/octo-models+octo/bridge_dataset"
    cameras = [f"steps/observation/image_{n}" for n in range(4)]
    features = dict.fromkeys(cameras if keeps_files else (), VarLen(bytes))
    episodes = from_tfds(folder, "train[:2]", features=features)
    key = "steps/language_instruction"
    pots = episodes.filter(lambda batch: [b"pot" in each[0] for each in batch[key]], keys=key)
    to_tfds(pots, tmp_path, "train")
    stored = read_by_tfds(tfds, folder / "1.0.0", "train[:2]")
    expected = [each for each in stored if b"pot" in at(each, key)[0]]
    found = read_by_tfds(tfds, tmp_path, "train")
    for step in () if keeps_files else (step for episode in found for step in episode["steps"]):
        for name in (camera.rpartition("/")[2] for camera in cameras):
            step["observation"][name] = np.moveaxis(step["observation"][name], 0, 2).tolist()
    assert len(found) == 1 and found == expected


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_record_keeps_no_padding_and_a_float_all_of_its_digits(tmp_path, batch_size):
    rows = [[1], [1, 2, 3], [4, 5]]
    path = write(tmp_path / "a", [{"t": row} for row in rows])
    padded = TFRecordDataset(path, {"t": VarLen(torch.int64, pad=0)}, batch_size=batch_size)
    to_tfds(padded, tmp_path / "t", "train")
    assert plain([each["t"] for each in from_tfds(tmp_path / "t", "train")]) == rows
    assert batch_size or padded.to_arrow().read_all()["t"].to_pylist() == rows
    to_tfds([{"time": 1700000031.25}], tmp_path / "f", "train")
    assert plain(list(from_tfds(tmp_path / "f", "train"))) == [{"time": 1700000031.25}]


def test_a_sources_lookup_names_its_classes_and_labels_stay_among_them(tmp_path):
    path, folder = write(tmp_path / "a", [{"y": "dog"}]), tmp_path / "pets"
    to_tfds(TFRecordDataset(path, {"y": Lookup(["cat", "dog"])}), folder, "train")
    assert from_tfds(folder, "train").class_names == {"y": ["cat", "dog"]}
    with pytest.raises(ValueError, match="other class names"):
        to_tfds(TFRecordDataset(path, {"y": Lookup(["dog", "cat"])}), folder, "test")
    with pytest.raises(ValueError, match="in row 1: it is a label, so it must be below 2"):
        to_tfds([{"y": -1}, {"y": 2}], folder, "test")


def test_a_transform_keeps_rlds_and_any_image_file_is_readable(tfds, tmp_path):
    steps = ({"x": encoded(picture(4, 5), kind)} for kind in ("TIFF", "BMP"))
    to_tfds([{"steps": steps}], tmp_path / "a", "train", features={"steps/x": Image()})
    expected = [{"steps": [{"x": np.array(picture(4, 5)).tolist()}] * 2}]
    assert read_by_tfds(tfds, tmp_path / "a", "train") == expected
    to_tfds(from_tfds(tmp_path / "a", "train", transform=dict), tmp_path / "b", "train")
    features = tfds.builder_from_directory(tmp_path / "b").info.features
    assert isinstance(features["steps"], tfds.features.Dataset)
    deep = [{"x": PIL.Image.new("I;16", (2, 1), 1000)}]
    with pytest.raises(TypeError, match="more than 8 bits"):
        to_tfds(deep, tmp_path / "c", "train", features={"x": Image()})


@pytest.mark.parametrize("features", [None, {"x": Raw(torch.float64, ("a", "b"))}])
def test_a_split_that_does_not_fit_the_others_is_sent_to_a_new_folder(tmp_path, features):
    to_tfds([{"x": np.ones((8, 8))}], tmp_path, "train")
    with pytest.raises(ValueError, match="in a new folder"):
        to_tfds([{"x": np.ones((9, 9))}], tmp_path, "test", features=features)


def test_one_ranks_share_is_not_taken_for_the_whole(tmp_path, monkeypatch):
    path = write(tmp_path / "a", [{"n": n} for n in range(5)])
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    dataset = TFRecordDataset(path)
    with pytest.raises(ValueError, match="only this rank's share"):
        to_tfds((each for each in dataset), tmp_path / "b", "train")
    to_tfds((each for each in dataset.with_options(rank=0, world_size=1)), tmp_path / "b", "train")
    assert len(from_tfds(tmp_path / "b", "train").records) == 5
