"""Depths and class ids come out as they were stored."""

import io
import pickle
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
import torch

from tests.support.helpers import write
from tests.support.images import IDS, RNG, decode, distance, encoded, picture, tiff, with_palette
from tf2torch import CorruptRecordError, Image, Mask, RandomCrop, SchemaError, TFRecordDataset


@pytest.mark.parametrize(
    ("dtype", "channels", "order"),
    [
        *[("uint16", channels, order) for channels in (1, 3, 4) for order in "<>"],
        *[(dtype, 1, "<") for dtype in ("float32", "int16", "int32", "uint32", "uint8")],
        ("uint8", 3, ">"),
    ],
)
def test_mode_none_keeps_a_tiffs_channels_and_depth(tmp_path, dtype, channels, order):
    pixels = RNG.integers(-(2**31), 2**31, (5, 7, channels)).astype(dtype)
    (ours,) = decode(tmp_path, Image(mode=None), tiff(pixels, order)).permute(0, 2, 3, 1).numpy()
    assert ours.dtype == dtype and np.array_equal(ours, pixels)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_mode_none_keeps_a_pngs_channels_and_depth(tf, tmp_path, channels):
    arrays = [RNG.integers(65536, size=(5, 7, channels)).astype(t) for t in ("uint16", "uint8")]
    ours = decode(tmp_path, Image(mode=None), *(tf.io.encode_png(x).numpy() for x in arrays))
    assert [x.dtype for x in ours] == [torch.uint16, torch.uint8]
    assert all(map(np.array_equal, (x.permute(1, 2, 0) for x in ours), arrays))


def test_mode_none_gives_a_jpegs_own_channels_and_a_palettes_colours(tmp_path):
    files = [encoded(picture().convert(mode), "JPEG") for mode in ("L", "RGB", "CMYK")]
    files += [encoded(with_palette(IDS)), encoded(picture(), "TIFF", compression="tiff_lzw")]
    for ours, data in zip(decode(tmp_path, Image(mode=None), *files), files, strict=True):
        theirs = PIL.Image.open(io.BytesIO(data))
        assert distance(ours, theirs.convert("L" if theirs.mode == "L" else "RGB")) <= 3


@pytest.mark.parametrize("resample", ["bilinear", "bicubic", "nearest"])
def test_resizing_keeps_depth_and_matches_pillow(tmp_path, resample):
    spec, method = Image((6, 5), mode=None, resample=resample), getattr(PIL.Image, resample.upper())
    for value in (np.uint16(700), np.uint16(65535), np.float32(0.1)):
        flat = decode(tmp_path, spec, tiff(np.full((17, 23, 1), value))).numpy()
        assert flat.dtype == value.dtype and np.unique(flat) == [value]
    depth = RNG.uniform(0, 5000, (17, 23, 1)).astype(np.float32)
    theirs = PIL.Image.fromarray(depth[..., 0]).resize((5, 6), method)
    assert np.allclose(decode(tmp_path, spec, tiff(depth))[0, 0], theirs, rtol=1e-5)
    colour = decode(tmp_path, Image((6, 5), resample=resample), encoded(picture(17, 23)))
    assert distance(colour[0], picture(17, 23).resize((5, 6), method)) <= 1


def test_a_compressed_16_bit_colour_tiff_keeps_its_low_bits(tmp_path):
    pixels = RNG.integers(65536, size=(5, 7, 3)).astype(np.uint16)
    files = [tiff(pixels, order, deflated=True) for order in "<>"]
    ours = decode(tmp_path, Image(mode=None), *files).permute(0, 2, 3, 1)
    assert ours.tolist() == [pixels.tolist()] * 2


def test_depth_is_lost_only_where_a_mode_asks_for_that(tmp_path):
    deep = encoded(PIL.Image.fromarray(np.full((4, 4), 700, np.uint16)))
    for spec in (Image(), pickle.loads(pickle.dumps(Image(2)))):
        with pytest.raises(SchemaError, match=r"16-bit.*mode=None"):
            decode(tmp_path, spec, deep)
    assert [decode(tmp_path, Image(mode=m), deep).numpy().max() for m in (None, "RGB")] == [700, 2]
    with pytest.raises(SchemaError, match=r"float32.*mode=None"):
        decode(tmp_path, Image(), tiff(np.ones((2, 2, 1), np.float32)))
    for bands in (np.ones((2, 2, 13), np.uint16), np.ones((2, 2, 1), np.float64)):
        with pytest.raises(CorruptRecordError, match=r"TIFF.*Fixed\(bytes\)"):
            decode(tmp_path, Image(mode=None), tiff(bands))
    with pytest.raises(CorruptRecordError, match=r"48 bytes .* Raw\("):
        decode(tmp_path, Image(), bytes(range(48)))


def test_a_mask_keeps_its_ids_however_it_is_stored_and_resized(tmp_path):
    grey = PIL.Image.fromarray(IDS)
    files = [encoded(with_palette(IDS), kind) for kind in ("PNG", "BMP", "TIFF")]
    files += [encoded(with_palette(IDS), bits=4, transparency=0)]
    files += [encoded(grey.convert(mode)) for mode in ("L", "LA", "RGB", "RGBA")]
    files += [encoded(PIL.Image.fromarray(IDS.astype(np.uint16)))]
    whole = decode(tmp_path, Mask(), *files)
    assert whole.dtype == torch.int64 and whole.tolist() == [IDS.tolist()] * 9
    for height, width in [(4, 6), (31, 20)]:  # at which no centre lies between two pixels
        theirs = np.array(grey.resize((width, height), PIL.Image.NEAREST)).tolist()
        assert decode(tmp_path, Mask((height, width)), *files).tolist() == [theirs] * 9
    bits = encoded(PIL.Image.fromarray(IDS > 0))
    assert decode(tmp_path, Mask(), bits)[0].tolist() == (IDS > 0).tolist()
    with pytest.raises(SchemaError, match="no class ids"):
        decode(tmp_path, Mask(), encoded(picture()))


def test_an_image_that_an_earlier_release_pickled_is_the_same_spec():
    old = Image(8, "random")
    del vars(old)["resample"]
    assert pickle.loads(pickle.dumps(old)) == Image(8, RandomCrop()) != Image(8, "center")


def test_a_mask_stored_as_jpeg_is_warned_of(tmp_path):
    PIL.Image.fromarray(IDS).save(stored := io.BytesIO(), "JPEG")
    with pytest.warns(UserWarning, match="'m' is stored as JPEG"):
        list(TFRecordDataset(write(tmp_path / "a", [{"m": stored.getvalue()}]), {"m": Mask()}))


@pytest.mark.parametrize("width", [257, 263, 515, 1031])
def test_a_mask_lines_up_with_a_jpeg_that_is_decoded_smaller(tmp_path, width):
    classes = (np.arange(width) >= width * 7 // 8).astype(np.uint8)[None].repeat(256, axis=0)
    photo = encoded(PIL.Image.fromarray(classes * 255).convert("RGB"), "JPEG")
    bright = decode(tmp_path, Image((8, 32)), photo)[0, 0, 4].sum() / 255
    assert abs(bright - 32 * classes.mean()) < 0.1


@pytest.mark.parametrize(
    "body", [b"name\0\0" + zlib.compress(bytes(3 << 20)), b"name\0\7junk"], ids=["large", "damaged"]
)
@pytest.mark.parametrize("kind", [b"iCCP", b"zTXt"])
def test_a_pngs_metadata_does_not_matter(tmp_path, kind, body):
    whole = encoded(PIL.Image.fromarray(np.arange(6, dtype=np.uint8).reshape(2, 3)))
    chunk = struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
    pixels = decode(tmp_path, Image(mode="L"), whole[:33] + chunk + whole[33:])
    assert pixels.flatten().tolist() == list(range(6))
