"""Images to encode, and ways to compare what is decoded."""

import io
import struct
import zlib

import numpy as np
import PIL.Image

from tests.support.helpers import write
from tf2torch import TFRecordDataset


def picture(height=40, width=60):
    y, x = np.mgrid[:height, :width]
    return PIL.Image.fromarray(
        np.stack(
            [255 * x // width, 255 * y // height, 127 + 100 * np.sin(9 * x / width)], -1
        ).astype(np.uint8)
    )


def encoded(image, kind="PNG", **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def decode(tmp_path, spec, *values):
    (batch,) = TFRecordDataset(
        write(tmp_path / "data", [{"x": v} for v in values]), {"x": spec}, batch_size=9
    )
    return batch["x"]


def distance(ours, image):
    return np.abs(ours.permute(1, 2, 0).numpy().astype(int) - np.atleast_3d(image)).max()


RNG = np.random.default_rng(0)
IDS = RNG.choice(np.array([0, 3, 15], np.uint8), (9, 14))


def tiff(pixels, order="<", deflated=False):
    """A TIFF of [height, width, channels], which Pillow could not always write."""
    height, width, channels = pixels.shape
    data = pixels.astype(pixels.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if deflated else data
    tags = {
        256: width,
        257: height,
        258: 8 * pixels.itemsize,
        259: 8 if deflated else 1,
        262: 2 if channels > 2 else 1,
        273: 8,
        277: channels,
        279: len(data),
        339: "uif".index(pixels.dtype.kind) + 1,
    }
    table = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    head = struct.pack(f"{order}2sHI", b"II" if order == "<" else b"MM", 42, 8 + len(data))
    return head + data + struct.pack(f"{order}H", len(tags)) + table + bytes(4)


def with_palette(ids):
    image = PIL.Image.fromarray(ids)
    image.putpalette([i * k % 256 for i in range(256) for k in (37, 91, 13)])
    return image


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(256, size=(height, width, channels), dtype=np.uint8)


def noisy_jpeg(height=96, width=128, mode="RGB", **options):
    return encoded(PIL.Image.fromarray(noise(height, width)).convert(mode), "JPEG", **options)


def png_header(side):
    """One pixel's data, under a header that says `side` x `side`."""
    encoded = io.BytesIO()
    PIL.Image.new("RGB", (1, 1)).save(encoded, "PNG")
    data = encoded.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
