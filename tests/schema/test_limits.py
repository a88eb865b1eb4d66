"""What is too large is refused before memory is taken for it."""

import pytest
import torch

from tests.support.helpers import write
from tests.support.images import png_header
from tf2torch import CorruptRecordError, Image, SchemaError, Serialized, TFRecordDataset


def test_an_image_of_over_80_million_pixels_is_refused_from_its_header(tmp_path):
    path = write(tmp_path / "a", [{"image": png_header(9000)}])
    with pytest.raises(CorruptRecordError, match=r"80,?000,?000|80 million"):
        list(TFRecordDataset(path, {"image": Image()}))


def test_a_tensor_that_would_expand_past_1_gib_is_refused(tmp_path):
    # A TensorProto of floats, of 2**28 + 1 values, of which only one is stored.
    tensor = b"\x08\x01\x12\x08\x12\x06\x08\x81\x80\x80\x80\x01\x2a\x04" + bytes(4)
    path = write(tmp_path / "a", [{"x": tensor}])
    with pytest.raises(SchemaError, match=r"limit|1 GiB"):
        list(TFRecordDataset(path, {"x": Serialized(torch.float32, (-1,))}))
