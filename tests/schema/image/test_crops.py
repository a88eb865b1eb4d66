"""Images, masks and `CropBox` agree, wherever they are read."""

import runpy

import numpy as np
import PIL.Image
import pytest
import torch

from tests.support.helpers import ROOT, plain, write
from tests.support.images import decode, encoded, picture
from tests.support.tfds_folders import png
from tf2torch import (
    CenterCrop,
    CropBox,
    FeatureList,
    Image,
    Loader,
    Mask,
    RandomCrop,
    Raw,
    RecordId,
    ResidentLoader,
    TFRecordDataset,
    VarLen,
    mix,
)
from tf2torch.schema.image import jpeg
from tf2torch.schema.image.codecs import EncodedImage
from tf2torch.schema.image.crops import Box

HEIGHT, WIDTH, SIDE = 40, 60, 8
CROP = RandomCrop(area=(0.2, 1), flip=True)
Y, X = np.mgrid[:HEIGHT, :WIDTH]
# Each pixel says where it is.
IMAGE = encoded(PIL.Image.fromarray(np.stack([Y, X, X], -1).astype(np.uint8)))
MASK = encoded(PIL.Image.fromarray((Y * WIDTH + X).astype(np.uint16)))


def episodes(tmp_path, crop=CROP, **options):
    steps = {"image": [IMAGE] * 3, "mask": [MASK] * 3, "raw": [bytes(range(6))] * 3}
    if not (path := tmp_path / "episodes").exists():
        write(path, [({"h": 2, "w": 3}, steps)] * 6)
    features = {
        "crop": CropBox("image"),
        "mask": FeatureList(Mask(SIDE, crop)),
        "image": FeatureList(Image(SIDE, crop)),
        "raw": FeatureList(Raw(torch.uint8, ("h", "w"))),
    }
    return TFRecordDataset(path, features, **options)


def check(row):
    """Holds a record's or window's pixels to its box, by plain arithmetic."""
    top, left, bottom, right = row["crop"].tolist()
    centres = (np.arange(SIDE) + 0.5) / SIDE
    y = ((top + centres * (bottom - top)) * HEIGHT - 0.5)[:, None]
    x = (left + centres * (right - left)) * WIDTH - 0.5
    images, masks = row["image"].reshape(-1, 3, SIDE, SIDE).numpy(), row["mask"].numpy()
    assert max(abs(masks // WIDTH - y).max(), abs(masks % WIDTH - x).max()) < 0.501
    assert max(abs(images[:, 0] - y).max(), abs(images[:, 1] - x).max()) < 1.5
    assert row["raw"].reshape(-1, 2, 3)[0].tolist() == [[0, 1, 2], [3, 4, 5]]
    return top, left, bottom, right


def boxes_of(batches):
    return [check({key: b[key][n] for key in b}) for b in batches for n in range(len(b["crop"]))]


@pytest.mark.parametrize(
    "shape",
    [
        lambda dataset: dataset,
        lambda dataset: dataset.windows(2),
        lambda dataset: dataset.windows({"image": [-1, 0]}, pad="edge"),
        lambda dataset: dataset.windows({"mask": [0, 1], "raw": [0, 1]}),
    ],
)
def test_pixels_masks_and_box_agree_in_records_and_windows_with_any_workers(tmp_path, shape):
    dataset = shape(episodes(tmp_path, batch_size=4))
    boxes = boxes_of(dataset)
    assert len(set(boxes)) == len(boxes) and {b[1] > b[3] for b in boxes} == {True, False}
    dataset.set_epoch(0)
    assert [check(row) for row in dataset.records] == boxes
    assert boxes_of(Loader(shape(episodes(tmp_path, batch_size=3)), num_workers=1)) == boxes
    dataset.set_epoch(1)
    assert not set(boxes_of(dataset)) & set(boxes)


def test_they_agree_in_mixtures_buckets_and_resident_data(tmp_path):
    windows = episodes(tmp_path, batch_size=4).windows(2)
    assert len(set(boxes_of(mix([windows, windows], [1, 1], steps=8)))) > 12
    assert len(boxes_of(episodes(tmp_path).bucket("image", 6))) == 6
    centred = episodes(tmp_path, CenterCrop(0.5)).windows(2)
    wanted = pytest.approx((10 / 40, 20 / 60, 30 / 40, 40 / 60))
    assert boxes_of(ResidentLoader(centred, 5, device="cpu")) == [wanted] * 12


def test_derive_sees_the_box_and_pixels_that_the_batch_has(tmp_path):
    def copies(record):
        return {f"seen {key}": value for key, value in record.items()}

    for keys in (["crop"], ["mask", "image", "raw", "crop"]):
        dataset = episodes(tmp_path, batch_size=4).derive(copies, keys=keys)
        dataset.set_epoch(3)
        for batch in plain(list(dataset)):
            assert [batch[f"seen {key}"] for key in keys] == [batch[key] for key in keys]
    with pytest.raises(ValueError, match="differs between units"):
        dataset.windows(2)


def test_a_mask_stored_at_another_size_takes_the_images_box(tmp_path):
    """At these sizes, many a draw fits one of the two and not the other."""
    small = encoded(PIL.Image.fromarray(np.arange(36, dtype=np.uint8).reshape(6, 6)))
    path = write(tmp_path / "data", [{"image": IMAGE, "mask": small}] * 60)
    features = {"mask": Mask(6, CROP), "image": Image(SIDE, CROP)}
    features |= {"of mask": CropBox("mask"), "of image": CropBox("image")}
    (batch,) = TFRecordDataset(path, features, batch_size=60)
    assert (batch["of mask"] - batch["of image"]).abs().max() <= 0.501 / 6
    top, left, _, right = (batch["of mask"] * 6).round().T
    assert torch.equal(batch["mask"][:, 0, 0], (top * 6 + left - (left > right).int()).long())


def test_a_crop_box_follows_a_changed_image_and_survives_empty_and_damaged_ones(tmp_path):
    path = write(tmp_path / "data", [{"x": [IMAGE]}, {"x": None}, {"x": [b"?"]}])
    first = TFRecordDataset(path, {"x": VarLen(Image(4, CROP)), "box": CropBox("x")})
    features = {**first.features, "x": VarLen(Image((2, 6), "center")), "id": RecordId()}
    with pytest.warns(UserWarning, match="Skipped 1"):
        (batch,) = TFRecordDataset(path, features, batch_size=3, on_error="skip")
    assert batch["box"].tolist() == [[0.25, 0, 0.75, 1], [0, 0, 1, 1]]
    with pytest.raises(ValueError, match="Did you mean 'image'"):
        TFRecordDataset(path, {"image": Image(), "box": CropBox("imgae")})


def test_random_boxes_keep_to_their_ranges_and_half_are_flipped():
    crop = RandomCrop((0.5, 0.6), (1, 2), flip=True)
    _, _, height, width, flipped = np.array([crop.box((300, 500), key)[:5] for key in range(500)]).T
    area, ratio = height * width / 150_000, width / height
    assert 0.49 < area.min() < 0.51 < 0.59 < area.max() < 0.61 and flipped.mean() == 0.5
    assert 0.99 < ratio.min() < 1.02 < 1.95 < ratio.max() < 2.01
    assert RandomCrop((1, 1), (1, 1)).box((10, 30), 0)[:5] == (0, 10, 10, 10, False)


@pytest.mark.parametrize(
    "make",
    [
        lambda: RandomCrop(area=(0.5, 2)),
        lambda: RandomCrop(area=0.5),
        lambda: RandomCrop(ratio=(2, 1)),
        lambda: CenterCrop(0),
        lambda: Mask(crop="center"),
        lambda: Image(8, RandomCrop),
        lambda: Image(resample="lanczos"),
        lambda: VarLen(CropBox("x")),
    ],
)
def test_a_bad_argument_is_refused(make):
    with pytest.raises((TypeError, ValueError), match=r"must be|at most|needs|cannot be"):
        make()


def test_the_imagenet_example_equals_pillow(tmp_path, capsys):
    example = runpy.run_path(ROOT / "examples/imagenet.py")
    path = example["write_images"](tmp_path / "images", 6)
    whole = TFRecordDataset(path, {"image/encoded": Image()})
    sources = [PIL.Image.fromarray(row["image/encoded"].permute(1, 2, 0).numpy()) for row in whole]
    features = {"image/encoded": example["TRAINING"], "box": CropBox("image/encoded")}
    boxes = [row["box"].tolist() for row in TFRecordDataset(path, features)]

    def for_training(label):
        image, (top, left, bottom, right) = sources[label], boxes[label]
        box = np.array([min(left, right), top, max(left, right), bottom]) * (image.size * 2)
        pixels = np.array(image.crop(box.round().tolist()).resize((224, 224), PIL.Image.BILINEAR))
        return pixels[:, ::-1] if left > right else pixels

    def for_evaluation(label):
        size = np.round(np.array(sources[label].size) * 256 / min(sources[label].size)).astype(int)
        left, top = (size - 224) // 2
        resized = sources[label].resize(size.tolist(), PIL.Image.BILINEAR)
        return np.array(resized.crop((left, top, left + 224, top + 224)))

    # Resizing first can move the box by part of a pixel.
    for training, recipe, most in [(True, for_training, 1.01), (False, for_evaluation, 10)]:
        ((images, labels),) = example["loader_of"](path, training, 6)
        ours = (images.cpu().permute(0, 2, 3, 1).numpy() * example["STD"] + example["MEAN"]) * 255
        errors = np.abs(ours - [recipe(label) for label in labels])
        assert sorted(labels.tolist()) == list(range(6))
        assert errors.max() <= most and errors.mean() < 1
    example["main"](path, path, 4)
    assert "Evaluation: 2 batches of (4, 3, 224, 224)" in capsys.readouterr().out


def test_the_detection_examples_boxes_and_masks_lie_on_their_objects(tmp_path, capsys):
    example, objects = runpy.run_path(ROOT / "examples/detection.py"), 0
    example["main"](tmp_path)
    assert float(capsys.readouterr().out.split()[-1].rstrip("%")) > 99
    for images, targets in example["loader_of"](tmp_path / "scenes"):
        for image, target in zip(images.cpu(), targets, strict=True):
            assert set(target["labels"].tolist()) >= {
                n + 1 for n in range(3) if image[n].sum() > 4e4
            }
            for box, label, mask in zip(*(value.cpu() for value in target.values()), strict=True):
                painted = PIL.Image.fromarray(image[label - 1].numpy() > 127).getbbox()
                assert np.abs(box.numpy() - painted).max() <= 1
                assert (
                    np.abs(box.numpy() - PIL.Image.fromarray(mask.numpy()).getbbox()).max() <= 0.51
                )
                objects += 1
    assert objects > 30


def test_another_size_shares_the_flip_and_with_mode_none_the_box(tmp_path):
    small = encoded(picture(6, 6))
    path = write(tmp_path / "a", [{"depth": small, "image": IMAGE, "other": small}] * 40)
    features = {"depth": Image(4, CROP, mode=None), "image": Image(4, CROP)}
    features |= {f"of {key}": CropBox(key) for key in features}
    (batch,) = TFRecordDataset(path, features, batch_size=40)
    assert (batch["of depth"] - batch["of image"]).abs().max() <= 0.501 / 6
    features = {"image": Image(4, CROP), "other": Image(4, CROP)}
    features |= {f"of {key}": CropBox(key) for key in features}
    (batch,) = TFRecordDataset(path, features, batch_size=40)
    one, other = (batch[key][:, 1] > batch[key][:, 3] for key in ("of image", "of other"))
    assert torch.equal(one, other) and 0 < one.sum() < 40


def test_a_record_gets_a_new_crop_at_each_step_of_a_mixture(tmp_path):
    features = {"image": Image(4, CROP), "box": CropBox("image")}
    dataset = TFRecordDataset(write(tmp_path / "a", [{"image": IMAGE}]), features)
    assert len({tuple(row["box"].tolist()) for row in mix([dataset], [1], steps=3)}) == 3


def test_derive_takes_a_crop_box_without_decoding(tmp_path, monkeypatch):
    path = write(tmp_path / "a", [{"image": IMAGE}] * 3)
    dataset = TFRecordDataset(path, {"image": Image(4, "center"), "box": CropBox("image")})
    monkeypatch.delattr(EncodedImage, "decode")
    lefts = dataset.derive(lambda record: {"left": record["box"][1]}, keys=["box"])
    assert float(lefts.statistics(["left"])["left"].mean) == pytest.approx(10 / 60)


def test_masks_of_unequal_sizes_make_a_list(tmp_path):
    masks = decode(tmp_path, Mask(), *(png(np.ones((n, 2), np.uint8)) for n in (1, 2)))
    assert [mask.tolist() for mask in masks] == [[[1, 1]], [[1, 1], [1, 1]]]


def test_a_shrunk_jpegs_box_lies_under_one_and_a_half_output_pixels_off():
    """Where a box's edge lands, by arithmetic, if an output pixel is 8 stored ones."""
    errors = []
    for side in range(200, 208):
        for start in range(side - 15):
            box = Box(start, 0, 16, 16).scaled((side, side), jpeg.shrunk((side, side), 8))
            errors += [box.top - start / 8, box.top + box.height - (start + 16) / 8]
    assert 1 < max(map(abs, errors)) < 1.5
