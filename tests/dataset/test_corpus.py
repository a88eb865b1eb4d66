import json

import numpy as np
import pytest

from tests.support.helpers import PUBLIC, flat, needs_public_data, plain
from tf2torch import FeatureList, SchemaError, TFRecordDataset

MANIFEST = PUBLIC / "corpus" / "manifest.json"
ENTRIES = (
    [e for e in json.loads(MANIFEST.read_text()) if e.get("records") is not None]
    if MANIFEST.exists()
    else []
)


def as_list(value):
    return value if isinstance(value, list) else [value]


@needs_public_data
@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["file"])
def test_a_public_file_gives_what_tensorflow_gives(tf, entry):
    path = str(PUBLIC / "corpus" / entry["file"])
    expected = list(
        tf.data.TFRecordDataset(
            path, "GZIP" if entry["compression"] == "gzip" else ""
        ).as_numpy_iterator()
    )
    assert list(TFRecordDataset(path, bytes)) == expected
    assert len(expected) == entry["records"]
    if entry["payload"] == "other":
        if expected:
            with pytest.raises(SchemaError, match="features=bytes"):
                TFRecordDataset(path)
        return

    dataset = TFRecordDataset(path)
    types = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
    context, lists = {}, {}
    for message in map(tf.train.SequenceExample.FromString, expected):
        found = [(context, name, feature) for name, feature in message.context.feature.items()]
        found += [
            (lists, name, step)
            for name, steps in message.feature_lists.feature_list.items()
            for step in steps.feature
        ]
        for specs, name, feature in found:
            if feature.WhichOneof("kind") or name not in specs:
                specs[name] = tf.io.RaggedFeature(types[feature.WhichOneof("kind") or "bytes_list"])
    parsed = (
        tf.io.parse_sequence_example(expected, context, lists)[:2]
        if lists
        else [tf.io.parse_example(expected, context)]
    )
    theirs = {name: value.to_list() for part in parsed for name, value in part.items()}

    records = [plain(record) for record in dataset]
    batches = [plain(batch) for batch in TFRecordDataset(path, batch_size=77)]
    assert dataset.features.keys() == theirs.keys()
    for name, spec in dataset.features.items():
        rows = [record[name] for record in records]
        assert repr(rows) == repr(flat(batch[name] for batch in batches))
        rows = [
            list(map(as_list, row)) if isinstance(spec, FeatureList) else as_list(row)
            for row in rows
        ]
        if repr(rows) != repr(theirs[name]):
            np.testing.assert_equal(rows, theirs[name])
