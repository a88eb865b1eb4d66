"""Fails unless the installed wheel decodes JPEGs natively, with the library that it carries."""

import io
import sys
from pathlib import Path

import numpy as np
import PIL.Image

from tf2torch.native import _jpeg

encoded, planes = io.BytesIO(), np.zeros((3, 32, 32), np.uint8)
PIL.Image.effect_noise((32, 32), 50).convert("RGB").save(encoded, "JPEG")
whole = 0, 0, 32, 32, False, (0.0,) * 4
assert _jpeg.decode([(encoded.getvalue(), 1, whole, planes)], "bilinear") == [True]
assert np.array_equal(planes.transpose(1, 2, 0), PIL.Image.open(encoded))
if sys.platform == "linux":
    mapped = {name for name in Path("/proc/self/maps").read_text().split() if "libjpeg" in name}
    assert {Path(name).parent.name for name in mapped} == {"tf2torch.libs", "pillow.libs"}, mapped
print("The wheel decodes JPEGs with its own libjpeg-turbo.")
