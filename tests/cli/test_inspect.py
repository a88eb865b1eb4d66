"""What `inspect` and the contact sheet show."""

import base64
import json

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
import torch

from tests.support.helpers import PUBLIC, needs_public_data, numbered, plain, write
from tests.support.images import IDS, encoded, picture, tiff, with_palette
from tests.support.protos import RANKING
from tests.support.tfds_folders import folder_of, image, in_sequence, png
from tf2torch import from_tfds

LONG = "steps/observation/wrist_camera_of_the_left_arm/rgb_image"


@pytest.fixture
def report(command):
    return lambda path: json.loads(command("inspect", path, "--json")[1])


@pytest.fixture
def show(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    return lambda *arguments: command(*arguments)[1]


def test_the_printed_code_keeps_every_value(report, tmp_path):
    depth = IDS.astype(np.uint16) * 700
    pixels = np.dstack([IDS, IDS + 200, IDS])
    cases = {
        "palette": (encoded(with_palette(IDS)), IDS),
        "segmentation": (png(IDS), IDS),
        "grey": (png(IDS), IDS[None]),
        "alpha": (png(np.dstack([IDS] * 4)), np.stack([IDS] * 4)),
        "deep": (png(depth), depth[None]),
        "floats": (tiff(np.float32(IDS / 4)[..., None]), IDS[None] / 4),
        "bands": (bands := tiff(np.ones((2, 2, 13), np.uint16)), bands),
        "pixels": (pixels.tobytes(), pixels),
        "flat": (b"d" * IDS.size * 3, np.full_like(pixels, 100)),
        "distance": (depth.tobytes(), depth),
        "digest": (b"\xff\0\1", [255, 0, 1]),
        "base64": (text := base64.b64encode(pixels.tobytes()), text.decode()),
        "height": (9, 9),
        "width": (14, 14),
        "channels": (3, 3),
    }
    path = write(tmp_path / "a", [{key: stored for key, (stored, _) in cases.items()}] * 2)
    exec(report(path)["code"], found := {})
    assert plain(found["batch"]) == {key: [plain(wanted)] * 2 for key, (_, wanted) in cases.items()}


def test_each_image_gets_the_sizes_that_account_for_its_bytes(report, tmp_path):
    records = [
        {"a/raw": b"\xff" * 2 * n, "a/height": 2, "a/width": n}
        | {"b/raw": b"\xff" * 2 * n * 12, "b/height": n, "b/width": 2, "odd": b"\xff" * (n + 1)}
        for n in (3, 4)
    ]
    code = report(write(tmp_path / "a", records))["code"]
    assert "Raw(torch.uint8, ('a/height', 'a/width'))" in code
    assert "Raw(torch.float32, ('b/height', 'b/width', 3))" in code and "a guess" in code
    assert "'odd': tf2torch.Fixed(bytes)" in code


def test_sizes_lengths_and_classes_are_shown_and_a_small_sample_is_doubted(report, show, tmp_path):
    files = [encoded(picture(4 + n, 6)) for n in range(3)]
    records = [{"label": n % 3 // 2, "n": n, LONG: files[n % 3]} for n in range(120)]
    features = report(path := write(tmp_path / "a", records))["features"]
    assert (features["label"]["classes"], "classes" in features["n"]) == ([[0, 80], [1, 40]], False)
    assert features[LONG]["bytes"] == [min(map(len, files)), max(map(len, files))]
    output = show("inspect", path)
    assert all(text in output for text in ("height 4 to 6", "width 6", "2 classes: 0 (80), 1 (40)"))
    table = output.partition("import torch")[0].splitlines()
    assert LONG in table and max(map(len, table)) <= 80
    assert "too small" not in output
    assert "too small to trust" in show("inspect", write(path, records[:5]))


def test_other_messages_and_thousands_of_features_get_a_short_report(report, show, tmp_path):
    path = write(tmp_path / "a", [RANKING])
    assert report(path)["payload"] == "other"
    assert "not an Example" in show("head", path)
    output = show("inspect", write(path, [{f"n{n}": n for n in range(1000)}]))
    assert output.count("\n") < 130 and "900 more" in output


@needs_public_data
@pytest.mark.parametrize(
    "name",
    [
        "tfds/toy_zoo",
        "tfds/toy_rlds",
        "tfds/toy_optional",
        "corpus/octo-models+octo/bridge_dataset",
    ],
)
def test_for_tfds_it_shows_what_from_tfds_returns(report, name):
    shown, dataset = report(PUBLIC / name)["tfds"]["features"], from_tfds(PUBLIC / name, "train")
    record = dataset.records[1]
    assert list(shown) == list(record)
    assert {
        k: f["class_names"] for k, f in shown.items() if f["class_names"]
    } == dataset.class_names
    for key, value in record.items():
        sizes = []
        while isinstance(value, list) and value:
            sizes, value = [*sizes, len(value)], value[0]
        dtype = "bytes" if isinstance(value, bytes) else str(value.dtype).removeprefix("torch.")
        sizes += getattr(value, "shape", [])
        assert dtype == shown[key]["dtype"], key
        assert all(a in (None, b) for a, b in zip(shown[key]["shape"], sizes, strict=True)), key


def test_captions_are_whole_and_give_label_and_step(show, tmp_path, monkeypatch):
    label = {"pythonClassName": "ClassLabel", "classLabel": {}}
    features = {LONG: in_sequence(image("float32")), "kind": label}
    folder_of(
        tmp_path, {"pythonClassName": "FeaturesDict", "featuresDict": {"features": features}}, 0
    )
    depth = torch.linspace(1, 2, 16).view(torch.uint8).view(4, 4, 4).numpy()
    write(
        tmp_path / "d-train.tfrecord-00000-of-00001", [{f"x/{LONG}": [png(depth)] * 2, "x/kind": 1}]
    )
    (tmp_path / "x-kind.labels.txt").write_text("cat\ndog\n")
    assert "2 classes: dog (1)" in show("inspect", tmp_path)

    drawn, text = [], PIL.ImageDraw.ImageDraw.text

    def note(pen, place, line, *options):
        drawn.append((line, pen.textbbox(place, line.rstrip(), options[1])))
        text(pen, place, line, *options)

    monkeypatch.setattr(PIL.ImageDraw.ImageDraw, "text", note)
    show("head", tmp_path, "--images", tmp_path / "sheet.png")
    sheet = PIL.Image.open(tmp_path / "sheet.png")
    wanted = "".join(f"record 0, step {step}x/{LONG}x/kind: dog" for step in range(2))
    assert "".join(line for line, _ in drawn) == wanted
    assert all(box[0] // 160 == box[2] // 160 and box[3] <= sheet.height for _, box in drawn)
    assert (sheet.getpixel((10, 10)), sheet.getpixel((150, 10))) == ((0,) * 3, (51,) * 3)


def test_inspect_counts_much_data_only_when_asked(tmp_path, monkeypatch, command):
    monkeypatch.setattr("tf2torch.cli.inspect.count._LARGEST_COUNTED", 10)
    numbered(tmp_path, [3])
    assert json.loads(command("inspect", tmp_path, "--json")[1])["records"] is None
    assert json.loads(command("inspect", tmp_path, "--json", "--count")[1])["records"] == 3
