import io
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.data import DataLoader, Subset

from tests.support.helpers import ids_of, plain, write
from tests.support.images import decode, distance, encoded, picture
from tf2torch import CorruptRecordError, Fixed, Image, Loader, TFRecordDataset, VarLen, collate
from tf2torch.schema.image.crops import RandomCrop
from tf2torch.schema.image.resize import resize


@pytest.mark.parametrize("wanted", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("JPEG", "RGB"),
        ("JPEG", "L"),
        ("JPEG", "CMYK"),
        ("PNG", "P"),
        ("PNG", "RGBA"),
        ("PNG", "LA"),
        ("PNG", "1"),
        ("WEBP", "RGB"),
        ("GIF", "P"),
        ("BMP", "RGB"),
    ],
)
def test_every_format_and_mode_decodes_as_pillow_does(tmp_path, kind, mode, wanted):
    data = encoded(picture().convert(mode), kind)
    batch = decode(tmp_path, Image(mode=wanted), data)
    assert (batch.dtype, batch.is_contiguous()) == (torch.uint8, True)
    assert distance(batch[0], PIL.Image.open(io.BytesIO(data)).convert(wanted)) <= (
        3 if kind == "JPEG" else 0
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_png_is_scaled_as_tensorflow_scales_it(tf, tmp_path, channels):
    data = tf.io.encode_png(
        np.random.default_rng(0).integers(65536, size=(5, 7, channels)).astype(np.uint16)
    ).numpy()
    pixels = decode(tmp_path, Image(mode="RGB"), data)[0]
    assert distance(pixels, tf.io.decode_png(data, 3).numpy()) == 0


@pytest.mark.parametrize(
    ("kind", "height", "width"),
    [("PNG", 90, 120), ("JPEG", 90, 120), ("JPEG", 701, 933), ("PNG", 9, 12)],
)
def test_resizing_and_centre_cropping_match_pillow(tmp_path, kind, height, width):
    source = picture(height, width)
    data = encoded(source, kind, **({"quality": 98, "subsampling": 0} if kind == "JPEG" else {}))
    assert (
        distance(
            decode(tmp_path, Image((20, 32)), data)[0], source.resize((32, 20), PIL.Image.BILINEAR)
        )
        <= 5
    )
    square = source.crop(((width - height) // 2, 0, (width - height) // 2 + height, height))
    assert (
        distance(
            decode(tmp_path, Image(24, "center"), data)[0],
            square.resize((24, 24), PIL.Image.BILINEAR),
        )
        <= 7
    )


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_resized_pixels_need_no_reordering(channels):
    resized = resize(np.zeros((40, 60, channels), np.uint16)[5:30, 7:50], (8, 12), "bilinear")
    assert resized.shape == (8, 12, channels)
    assert resized.flags.c_contiguous


def test_jpeg_equals_tensorflows_accurate_decoder(tf, tmp_path):
    data = encoded(picture(41, 67), "JPEG")
    theirs = tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE").numpy()
    assert distance(decode(tmp_path, Image(), data)[0], theirs) == 0


def test_shrinking_is_antialiased(tmp_path):
    stripes = PIL.Image.fromarray(np.tile(np.array([0, 0, 255], np.uint8), (90, 30)))
    assert decode(tmp_path, Image(10, mode="L"), encoded(stripes)).float().sub(85).abs().max() < 12


def test_unequal_sizes_make_a_list_and_sequences_a_ragged(tmp_path):
    small, large = encoded(picture(4, 6)), encoded(picture(8, 6))
    assert [image.shape for image in decode(tmp_path, Image(), small, large)] == [
        (3, 4, 6),
        (3, 8, 6),
    ]
    assert [row.shape for row in decode(tmp_path, VarLen(Image(5)), [small, large], None)] == [
        (2, 3, 5, 5),
        (0, 3, 5, 5),
    ]


def test_random_crops_depend_on_the_epoch_and_record_alone(tmp_path):
    path = write(tmp_path / "data", [{"id": i, "x": encoded(picture(), "JPEG")} for i in range(12)])

    def crops(epoch=0, wrap=iter, **options):
        dataset = TFRecordDataset(
            path, {"id": Fixed(int), "x": Image(8, "random")}, **{"batch_size": 5, **options}
        )
        dataset.set_epoch(epoch)
        return {
            i: x for batch in wrap(dataset) for i, x in zip(*plain(batch).values(), strict=True)
        }

    first = crops(threads=1)
    assert (
        first
        == crops(shuffle=True, batch_size=2, threads=3)
        == crops(wrap=lambda d: Loader(d, num_workers=2))
    )
    assert first == crops(
        wrap=lambda d: DataLoader(d, batch_size=4, num_workers=2), batch_size=None
    )
    assert len({repr(crop) for crop in [*first.values(), *crops(epoch=1).values()]}) >= 22


def test_random_boxes_follow_the_imagenet_recipe():
    top, left, height, width, _ = np.array(
        [RandomCrop().box((375, 500), key)[:5] for key in range(3000)]
    ).T
    area, ratio = height * width / (375 * 500), width / height
    assert min(top.min(), left.min(), (375 - top - height).min(), (500 - left - width).min()) == 0
    assert 0.078 < area.min() < 0.09 < 0.9 < area.max() <= 1
    assert 0.74 < ratio.min() < 0.76 < 1.32 < ratio.max() < 1.35


def bomb(side):
    head = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    data = encoded(picture())
    return data[:12] + head + struct.pack(">I", zlib.crc32(head)) + data[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"", "it is empty"),
        (b"<html>", "no JPEG"),
        (encoded(picture(), "JPEG")[:-150], "truncated"),
        (encoded(picture())[:-90], "truncated"),
        (bomb(9_000), "limit"),
        (bomb(100_000), "limit"),
    ],
    ids=range(6),
)
def test_a_broken_image_names_its_record_and_obeys_on_error(tmp_path, bad, message):
    good = encoded(picture())
    path = write(
        tmp_path / "data", [{"id": i, "x": [good, x]} for i, x in enumerate([good, bad, good])]
    )
    features = {"id": Fixed(int), "x": VarLen(Image(8))}
    with pytest.raises(CorruptRecordError, match=f"record 1 .*feature 'x'.*{message}"):
        list(TFRecordDataset(path, features, batch_size=3))
    for batch_size in (None, 3):
        with pytest.warns(UserWarning, match="Skipped 1"):
            assert ids_of(
                TFRecordDataset(path, features, batch_size=batch_size, on_error="skip")
            ) == [0, 2]


def test_crops_change_each_epoch_through_records_and_collated_images_are_never_ragged(tmp_path):
    path = write(tmp_path / "data", [{"x": encoded(picture(height))} for height in (40, 50)])
    records = TFRecordDataset(path, {"x": Image(8, "random")}).records
    loader = Loader(DataLoader(Subset(records, [0, 1]), batch_size=2))
    assert plain(list(loader)) != plain(list(loader))
    assert type(collate(list(TFRecordDataset(path, {"x": Image()})))["x"]) is list
