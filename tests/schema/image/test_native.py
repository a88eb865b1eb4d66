"""The native resizing and JPEG decoding, against torch, simplejpeg and Pillow."""

import io
import itertools
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import torch

from tests.support.helpers import write
from tests.support.images import decode, encoded, noise, noisy_jpeg
from tf2torch import CenterCrop, CorruptRecordError, Image, RandomCrop, TFRecordDataset
from tf2torch.native import _pixels
from tf2torch.schema.image import jpeg
from tf2torch.schema.image.codecs import EncodedImage
from tf2torch.schema.image.crops import Box
from tf2torch.schema.image.resize import resize

needs_turbo = pytest.mark.skipif(not jpeg.IS_AVAILABLE, reason="built without libjpeg-turbo")
KINDS = [
    {"subsampling": subsampling, **more}
    for subsampling in ("4:4:4", "4:2:2", "4:2:0")
    for more in ({}, {"progressive": True}, {"optimize": True, "restart_marker_blocks": 3})
]


def some_box(rng, height, width):
    (top, bottom), (left, right) = (
        sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in (height, width)
    )
    return Box(top, left, bottom - top, right - left, bool(rng.integers(2)))


def by_torch(pixels, box, size, resample):
    if resample == "nearest":
        planes = resize(box.of(pixels), size, resample).transpose(2, 0, 1)
    else:
        source = torch.tensor(box.of(pixels)).unsqueeze(0).permute(0, 3, 1, 2)
        planes = torch.nn.functional.interpolate(source, size, mode=resample, antialias=True)[0]
    return np.asarray(planes)[..., :: -1 if box.flipped else 1]


@pytest.mark.parametrize("resample", ["bilinear", "bicubic", "nearest"])
def test_both_code_paths_resize_alike_and_within_a_level_of_torch(resample):
    rng = np.random.default_rng(0)
    for case in range(300):
        height, width, *size = (2 ** rng.uniform(0, 7.5, 4)).astype(int).tolist()
        pixels = noise(height, width, 1 + case % 4, case)
        box = some_box(rng, height, width) if case % 3 else Box(0, 0, height, width)
        size = tuple(size) if case % 5 else (box.height, box.width)
        results = np.zeros((2, pixels.shape[2], *size), np.uint8)
        for is_portable, planes in zip((True, False), results, strict=True):
            _pixels.use_portable_code(is_portable)
            _pixels.resample([(pixels, box, planes, False)], resample)
        assert np.array_equal(*results)
        errors = np.abs(results[0].astype(int) - by_torch(pixels, box, size, resample))
        assert errors.max() <= (resample != "nearest"), (pixels.shape, box, size)


def test_arrays_and_boxes_that_do_not_fit_are_refused():
    pixels, planes, whole = noise(4, 6), np.zeros((3, 2, 2), np.uint8), Box(0, 0, 4, 6)
    for job in [
        (pixels, Box(1, 0, 4, 6), planes),
        (pixels, Box(0, 2**64 - 1, 4, 2), planes),
        (pixels, Box(0, 0, 0, 6), planes),
        (pixels, whole, planes[:2]),
        (pixels, whole, planes[:, :0]),
        (noise(4, 6, 5), whole, np.zeros((5, 2, 2), np.uint8)),
    ]:
        with pytest.raises(ValueError, match="planes"):
            _pixels.resample([(*job, False)], "bilinear")
    with pytest.raises(TypeError):  # a converted copy would be written to, and lost
        _pixels.resample([(pixels, whole, planes[:, :, ::-1], False)], "bilinear")
    with pytest.raises(ValueError, match="differ in size"):
        _pixels.copy([(pixels, planes)])


@needs_turbo
@pytest.mark.parametrize("options", [*KINDS, {"mode": "L"}], ids=str)
def test_a_part_of_a_jpeg_has_exactly_the_pixels_of_the_whole(options):
    rng = np.random.default_rng(0)
    for size in [(96, 128), (67, 101), (9, 3), (2, 17)]:
        image = EncodedImage(noisy_jpeg(*size, **options))
        for shrink, mode in itertools.product((1, 2, 4, 8), ("RGB", "L", "RGBA")):
            whole = image.decode(mode, shrink)
            boxes = [Box(0, 0, *whole.shape[:2])]
            boxes += [some_box(rng, *whole.shape[:2]) for _ in range(12)]
            for box in boxes:
                part = np.zeros((len(mode), box.height, box.width), np.uint8)
                job = jpeg.JpegJob(image.data, shrink, box, part)
                assert jpeg.decode_all([job], "bilinear") == [True]
                wanted = box.of(whole)[:, :: -1 if box.flipped else 1]
                assert np.array_equal(part.transpose(1, 2, 0), wanted), (size, shrink, box)


@needs_turbo
@pytest.mark.parametrize(
    "spec",
    [
        Image(),
        Image(mode=None),
        Image(20, RandomCrop(flip=True)),
        Image((7, 12), mode="L", resample="bicubic"),
        Image(1),
        Image(150, CenterCrop(0.3), "RGBA", resample="nearest"),
    ],
    ids=repr,
)
def test_batches_are_the_same_without_libjpeg_turbo(tmp_path, monkeypatch, spec):
    images = [noisy_jpeg(**options) for options in (*KINDS, {"mode": "L"})]
    others = [noisy_jpeg(mode="CMYK"), noisy_jpeg(4, 4), encoded(PIL.Image.new("RGB", (9, 9)))]
    path = write(tmp_path / "data", [{"x": x} for x in others + images])
    decoded_whole, decode_whole = [], EncodedImage.decode

    def noting(image, *arguments):
        decoded_whole.append(image.data)
        return decode_whole(image, *arguments)

    monkeypatch.setattr(EncodedImage, "decode", noting)
    (native,) = TFRecordDataset(path, {"x": spec}, batch_size=20)
    assert decoded_whole == others
    monkeypatch.setattr(jpeg, "IS_AVAILABLE", False)
    (plain,) = TFRecordDataset(path, {"x": spec}, batch_size=20)
    assert decoded_whole == others + others + images
    assert all(map(torch.equal, native["x"], plain["x"]))


def with_bytes(data, share, new):
    at = int(len(data) * share)
    return data[:at] + new + data[at + len(new) :]


TALL, MIDDLE = noisy_jpeg(400, 32), Image(32, "center")


@pytest.mark.parametrize(
    "damaged",
    [
        TALL[:-200],
        TALL[:-200] + b"\xff",
        TALL[: len(TALL) // 5],
        noisy_jpeg(400, 32, progressive=True)[:-200],
        with_bytes(TALL, 0.9, b"\xff\xc0"),
        with_bytes(TALL, 0.2, b"\xff\xc0"),
        TALL.replace(b"\xff\xdb", b"\xff\xe5"),  # no tables, though the image before has some
    ],
    ids=range(7),
)
def test_a_damaged_jpeg_is_an_error_even_where_the_crop_skips_the_damage(tmp_path, damaged):
    for spec in (Image(), MIDDLE):
        with pytest.raises(CorruptRecordError, match=r"record 1 .*not a usable image"):
            decode(tmp_path, spec, TALL, damaged)


@pytest.mark.parametrize(
    "flawed",
    [
        TALL + b"more",
        TALL[:-2] + bytes(9) + TALL[-2:],
        TALL[:-200] + TALL[-2:],
        *(with_bytes(TALL, share, bytes(40)) for share in (0.2, 0.5, 0.9)),
    ],
    ids=range(6),
)
def test_a_flaw_that_pillow_reads_past_gives_its_pixels_with_any_crop(tmp_path, flawed):
    whole = torch.tensor(np.array(PIL.Image.open(io.BytesIO(flawed)))).permute(2, 0, 1)
    assert torch.equal(decode(tmp_path, Image(), flawed)[0], whole)
    assert torch.equal(decode(tmp_path, MIDDLE, flawed)[0], whole[:, 184:216])


OTHER_COPIES = """
import io, sys
import numpy as np, PIL.Image, simplejpeg
from tf2torch.native import _jpeg
data, planes = sys.stdin.buffer.read(), np.zeros((3, 400, 32), np.uint8)
assert _jpeg.decode([(data, 1, (0, 0, 400, 32, False, (0.0,) * 4), planes)], "bilinear") == [True]
for theirs in (PIL.Image.open(io.BytesIO(data)), simplejpeg.decode_jpeg(data)):
    assert np.array_equal(planes.transpose(1, 2, 0), theirs)
"""


@needs_turbo
def test_the_library_works_beside_the_copies_in_other_packages(tf, tmp_path):
    ours = decode(tmp_path, Image(), TALL)[0].permute(1, 2, 0)
    assert np.array_equal(ours, tf.io.decode_jpeg(TALL, dct_method="INTEGER_ACCURATE"))
    assert np.array_equal(ours, PIL.Image.open(io.BytesIO(TALL)))
    assert np.array_equal(ours, EncodedImage(TALL).decode("RGB"))
    # Here ours was loaded first. There it is last, and the others' symbols are visible to it.
    share_symbols = "import os, sys; sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)"
    subprocess.run([sys.executable, "-c", share_symbols + OTHER_COPIES], input=TALL, check=True)
