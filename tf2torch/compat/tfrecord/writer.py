"""Writes records given as {name: (value, "int" | "float" | "byte")}."""

import os
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf2torch.compat.tfrecord._extract import KINDS
from tf2torch.native import _core
from tf2torch.schema.encode import BadItemError, Flat, encode_record, flat_rows, flat_value
from tf2torch.writer import tfrecord_writer

__all__ = ["TFRecordWriter"]

_SINGLE = {"int": int, "float": float, "byte": bytes}  # which the encoder takes as they are

Datum = Mapping[str, tuple[Any, str]]


class TFRecordWriter:
    def __init__(self, data_path: str | os.PathLike[str]) -> None:
        self._writer = tfrecord_writer.TFRecordWriter(
            data_path, compression=""
        )  # whatever its name
        # Programs for the package often never close their writers.
        self._finish = weakref.finalize(self, _close, self._writer, os.getpid())

    def close(self) -> None:
        self._finish()

    def write(self, datum: Datum, sequence_datum: Datum | None = None) -> None:
        if sequence_datum is None:
            self._writer.write(self.serialize_tf_example(datum))
        else:
            self._writer.write(self.serialize_tf_sequence_example(datum, sequence_datum))

    @staticmethod
    def masked_crc(data: bytes) -> bytes:
        return _core.frame(bytes(data))[-4:]

    @staticmethod
    def serialize_tf_example(datum: Datum) -> bytes:
        return encode_record(_features(datum))

    @staticmethod
    def serialize_tf_sequence_example(context_datum: Datum, features_datum: Datum) -> bytes:
        lists = {name: _list(list(steps), kind) for name, (steps, kind) in features_datum.items()}
        return encode_record(_features(context_datum), lists)


def _features(datum: Datum) -> dict[str, Any]:
    return {
        name: value if type(value) is _SINGLE[kind] else flat_value(value, KINDS[kind])
        for name, (value, kind) in datum.items()
    }


def _list(steps: list[Any], kind: str) -> Flat:
    try:
        return flat_rows(steps, KINDS[kind])._replace(steps=np.array([0, len(steps)]))
    except BadItemError as bad:
        raise bad.error from None


def _close(inner: tfrecord_writer.TFRecordWriter, owner: int) -> None:
    if os.getpid() == owner:
        inner.close()
