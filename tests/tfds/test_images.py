"""An `Image` given to `from_tfds` keeps what the dataset declares."""

import warnings

import numpy as np
import pytest
import torch

from tests.support.helpers import write
from tests.support.images import distance, encoded, picture
from tests.support.tfds_folders import first, folder_of, image, in_sequence, png
from tf2torch import CropBox, Image, Mask, RandomCrop, VarLen, from_tfds

IDS = np.random.default_rng(0).choice(np.array([0, 3, 15], np.uint8), (32, 32))


@pytest.mark.parametrize(
    "given", [Image(16), Image(16, "random", "L"), VarLen(Image(16, mode=None))]
)
@pytest.mark.parametrize("value", [np.uint16(700), np.float32(1.3)])
def test_resized_depth_keeps_its_values(tmp_path, given, value):
    depth = np.full((32, 32), value)
    stored = png(depth if value.dtype == np.uint16 else depth.view(np.uint8).reshape(32, 32, 4))
    folder = folder_of(tmp_path, in_sequence(image(value.dtype.name)), [stored] * 2)
    ours = first(folder, x=given)["x"].numpy()
    assert (ours.shape, ours.dtype, np.unique(ours)) == ((2, 1, 16, 16), value.dtype, [value])


@pytest.mark.parametrize(
    "feature", [image("uint8", kind="LabeledImage"), image("uint8", useColormap=True)]
)
def test_a_resized_label_mask_keeps_its_classes(tmp_path, feature):
    folder = folder_of(tmp_path, feature, png(IDS))
    wanted = IDS[1::2, 1::2].tolist()
    assert first(folder, x=Image(16, mode="L"))["x"].tolist() == [wanted]
    assert first(folder, x=Mask(16))["x"].tolist() == wanted


def test_a_mask_and_a_crop_box_apply_to_each_frame_of_a_window(tmp_path):
    folder = folder_of(tmp_path, in_sequence(image("uint8")), [png(IDS)] * 3)
    features = {"x": Mask(16, RandomCrop((0.25, 0.25), (1, 1), True)), "crop": CropBox("x")}
    windows = list(from_tfds(folder, "train", features=features).windows(2))
    assert len(windows) == 2
    for window in windows:
        top, left, bottom, right = (window["crop"] * 32).int().tolist()
        part = IDS[top:bottom, left:right] if left < right else IDS[top:bottom, right:left][:, ::-1]
        assert window["x"].tolist() == [part.tolist()] * 2


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_an_image_of_unknown_channels_keeps_its_own(tmp_path, channels):
    folder = folder_of(tmp_path, image("uint8", -1), png(np.dstack([IDS] * channels).squeeze()))
    ours = first(folder)["x"]
    assert (ours.dtype, ours.tolist()) == (torch.uint8, [IDS.tolist()] * channels)


def test_a_declared_feature_that_no_record_has_is_no_misspelling(tmp_path):
    folder = folder_of(tmp_path, in_sequence(image("uint8")), None)
    write(folder / "d-train.tfrecord-00000-of-00001", [{"other": 1}])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(first(folder)["x"]) == 0


@pytest.mark.parametrize("mode", ["L", "RGBA"])
def test_in_tfds_an_images_own_mode_decides_the_channels_of_uint8(tmp_path, mode):
    stored = picture(4, 4).convert(mode)
    folder = folder_of(tmp_path, image("uint8", len(mode)), encoded(stored))
    assert distance(first(folder)["x"], stored) == 0
    assert first(folder, x=Image(2))["x"].shape == (3, 2, 2)
    assert first(folder, x=Image(2, mode=None))["x"].shape == (len(mode), 2, 2)
