"""Writes the image fuzzer's first inputs: python -m tests.fuzz.image_seeds FOLDER"""

import io
import itertools
import sys
from pathlib import Path

import numpy as np
import PIL.Image

CHOICES = 8  # bytes before the image, as images.cc reads them


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    colours = [("L", "4:4:4"), ("RGB", "4:4:4"), ("RGB", "4:2:2"), ("RGB", "4:2:0")]
    scans = [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_blocks": 2}]
    for n, ((mode, subsampling), options) in enumerate(itertools.product(colours, scans)):
        image = PIL.Image.fromarray(rng.integers(256, size=(53, 41, 3), dtype=np.uint8))
        encoded = io.BytesIO()
        image.convert(mode).save(encoded, "JPEG", quality=20, subsampling=subsampling, **options)
        (folder / f"seed-{n}").write_bytes(rng.bytes(CHOICES) + encoded.getvalue())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
