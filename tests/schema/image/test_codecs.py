"""Each image format, and each kind of damage."""

import io

import numpy as np
import PIL.Image
import pytest
import torch

from tests.support.helpers import ids_of, write
from tests.support.images import decode, distance, encoded, noisy_jpeg, picture, tiff
from tf2torch import CenterCrop, CorruptRecordError, Fixed, Image, SchemaError, TFRecordDataset
from tf2torch.schema.image import jpeg
from tf2torch.schema.image.codecs import EncodedImage


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint32"])
def test_a_tiff_of_signed_or_32_bit_integers_has_no_8_bit_form(tmp_path, dtype):
    with pytest.raises(SchemaError, match=f"of {dtype}, .*mode=None"):
        decode(tmp_path, Image(), tiff(np.ones((2, 2, 1), dtype)))


@pytest.mark.parametrize("kind", ["GIF", "TIFF"])
def test_several_frames_give_the_first(tmp_path, kind):
    one, other = (PIL.Image.new("L", (3, 2), value) for value in (10, 200))
    data = encoded(one, kind, save_all=True, append_images=[other])
    assert decode(tmp_path, Image(), data).unique().tolist() == [10]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_an_orientation_tag_turns_only_a_tiff(tmp_path, kind):
    (exif := PIL.Image.Exif())[274] = 3  # upside down
    files = encoded(picture(), kind), encoded(picture(), kind, exif=exif)
    untagged, tagged = decode(tmp_path, Image(), *files)
    assert torch.equal(tagged, untagged.flip(1, 2) if kind == "TIFF" else untagged)


@pytest.mark.parametrize(
    ("spec", "mode", "shrink"),
    [
        (Image((2, 33)), "RGB", 1),
        (Image(32), "RGB", 2),
        (Image(16), "L", 4),
        (Image(2), "RGB", 8),
        (Image(2), "CMYK", 1),
        (Image(32, CenterCrop(0.9)), "RGB", 1),
        (Image(2, resample="nearest"), "RGB", 1),
    ],
    ids=repr,
)
def test_a_jpeg_is_decoded_smaller_if_its_crop_is_twice_the_size(
    tmp_path, monkeypatch, spec, mode, shrink
):
    sides, whole = [], EncodedImage.decode

    def noting(*arguments):
        sides.append(len(pixels := whole(*arguments)))
        return pixels

    monkeypatch.setattr(jpeg, "IS_AVAILABLE", False)  # a test holds the other decoder to this one
    monkeypatch.setattr(EncodedImage, "decode", noting)
    decode(tmp_path, spec, noisy_jpeg(64, 64, mode))
    assert sides == [64 // shrink]


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("options", [{"subsampling": 0}, {"progressive": True}], ids=str)
def test_other_kinds_of_jpeg_equal_tensorflows_too(tf, tmp_path, mode, options):
    data = noisy_jpeg(41, 67, mode, **options)
    theirs = tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE").numpy()
    assert distance(decode(tmp_path, Image(mode=None), data)[0], theirs) == 0


@pytest.mark.filterwarnings("ignore:Skipped", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("progressive", [False, True])
def test_which_damaged_jpegs_are_errors_depends_on_neither_crop_nor_install(
    tmp_path, monkeypatch, progressive
):
    rng, sound = np.random.default_rng(0), noisy_jpeg(120, 16, progressive=progressive)

    def damaged(number):
        at, byte = rng.integers(2, len(sound) - 2), rng.bytes(1)
        return sound[:at] + [byte, b"\xff" + byte, b""][number % 3] + sound[at + 2 :]

    path = write(tmp_path / "a", [{"id": i, "x": damaged(i)} for i in range(90)])

    def kept(spec):
        features = {"id": Fixed(int), "x": spec}
        return ids_of(TFRecordDataset(path, features, batch_size=90, on_error="skip"))

    whole = kept(Image(16))
    assert 0 < len(whole) < 90 and kept(Image(4, "center")) == whole
    monkeypatch.setattr(jpeg, "IS_AVAILABLE", False)
    assert kept(Image(16)) == kept(Image(4, "center")) == whole


@pytest.mark.parametrize("size", [(4, 1), (1, 4), (1, 1), (11, 1)])
def test_a_depth_map_resized_to_one_row_or_column_equals_pillows(tmp_path, size):
    depths = np.arange(64, dtype=np.uint16).reshape(8, 8) * 1000
    expected = PIL.Image.fromarray(depths.astype(np.float32)).resize(size[::-1], PIL.Image.BILINEAR)
    found = decode(tmp_path, Image(size, mode=None), encoded(PIL.Image.fromarray(depths), "PNG"))
    assert np.abs(found[0, 0].numpy() - np.asarray(expected)).max() <= 1


def test_a_very_tall_image_is_resized(tmp_path):
    thin = PIL.Image.fromarray(np.repeat(np.array([[7], [200]], np.uint8), 200_000, axis=0))
    pixels = decode(tmp_path, Image(224), encoded(thin, "PNG"))
    assert [pixels[0, :, rows].unique().tolist() for rows in (slice(110), slice(114, 224))] == [
        [7],
        [200],
    ]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_cut_image_is_an_error_even_where_pillow_is_told_to_fill_it_in(
    tmp_path, monkeypatch, kind
):
    cut = encoded(picture(), kind)[:-40]
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(CorruptRecordError, match="truncated"):
        decode(tmp_path, Image(), cut)
    assert np.asarray(PIL.Image.open(io.BytesIO(cut))).shape == np.asarray(picture()).shape
