"""Fixtures that the tests of several folders use."""

import contextlib
import functools
import sys

import pytest

from tests.support.stores import HANDLERS, Store
from tf2torch.cli.main import main
from tf2torch.schema.image.codecs import EncodedImage
from tf2torch.storage.remote import retry


@pytest.fixture(scope="module")
def started():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda scheme: stack.enter_context(Store(scheme)))


@pytest.fixture(params=HANDLERS)
def store(request, started, monkeypatch):
    """A stand-in for each store, or for those that `pytest.mark.parametrize` names indirectly."""
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(retry, "_warned_at", {})
    if request.param == "abfs":
        pytest.importorskip("adlfs")
    if request.param == "gs":
        import gcsfs

        # As users have it. The default class's gRPC client would ignore endpoint_url.
        monkeypatch.delenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", raising=False)
        if gcsfs.GCSFileSystem is not gcsfs.core.GCSFileSystem:
            monkeypatch.setattr(gcsfs.GCSFileSystem, "__init__", refuse_grpc)
    yield started(request.param)
    started(request.param).reset()


def refuse_grpc(*_, **__):
    raise TypeError("this class leaves loopback, and hangs in a forked worker")


@pytest.fixture
def command(monkeypatch, capsys):
    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["tf2torch", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        out, err = capsys.readouterr()
        return exited.value.code, out + err

    return invoke


@pytest.fixture
def decoded(monkeypatch):
    """The pixels of each image that this process decodes."""
    images, decode = [], EncodedImage.decode

    def counting(*arguments):
        images.append(decode(*arguments))
        return images[-1]

    monkeypatch.setattr(EncodedImage, "decode", counting)
    return images


@pytest.fixture(scope="module")
def tfds(tf):
    import tensorflow_datasets
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # noqa: SLF001
    decode = tf.image.decode_image

    def accurately(data, channels, dtype, **options):
        """TensorFlow's default for JPEG trades up to 17 levels for speed."""
        if dtype != tf.uint8:
            return decode(data, channels, dtype, **options)
        return tf.cond(
            tf.io.is_jpeg(data),
            lambda: tf.io.decode_jpeg(data, channels or 0, dct_method="INTEGER_ACCURATE"),
            lambda: decode(data, channels, dtype, **options),
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tf.image, "decode_image", accurately)
        yield tensorflow_datasets
