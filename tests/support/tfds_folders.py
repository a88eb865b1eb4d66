"""Small folders in the layout of TFDS."""

import json

import PIL.Image

from tests.support.helpers import write
from tests.support.images import encoded
from tf2torch import from_tfds

ID = {"pythonClassName": "Tensor", "tensor": {"shape": {}, "dtype": "int64"}}


def describe(folder, features, splits, **more):
    tree = {"pythonClassName": "FeaturesDict", "featuresDict": {"features": features}}
    listed = [{"name": name, "shardLengths": counts} for name, counts in splits.items()]
    (folder / "features.json").write_text(json.dumps(tree))
    (folder / "dataset_info.json").write_text(json.dumps({"name": "d", "splits": listed, **more}))


def png(pixels):
    return encoded(PIL.Image.fromarray(pixels))


def image(dtype, channels=1, kind="Image", **more):
    shape = {"dimensions": ["-1", "-1", str(channels)]}
    return {"pythonClassName": kind, "image": {"dtype": dtype, "shape": shape, **more}}


def folder_of(folder, feature, value):
    tree = {"pythonClassName": "FeaturesDict", "featuresDict": {"features": {"x": feature}}}
    info = {"name": "d", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    write(folder / "d-train.tfrecord-00000-of-00001", [{"x": value}])
    (folder / "features.json").write_text(json.dumps(tree))
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return folder


def first(folder, **features):
    return next(iter(from_tfds(folder, "train", features=features)))


def in_sequence(feature):
    return {"pythonClassName": "Sequence", "sequence": {"feature": feature}}


def make_folder(folder, feature=None, counts=(3, 2)):
    tensor = {"pythonClassName": "Tensor", "tensor": {"shape": {}, "dtype": "int64"}}
    features = {
        "id": tensor,
        "étiquette": {"pythonClassName": "ClassLabel", "classLabel": {}},
        **({"x": feature[0]} if feature else {}),
    }
    for shard, ids in enumerate([range(3), range(3, 5)]):
        write(
            folder / f"made-train.tfrecord-{shard:05}-of-00002",
            [{"id": i, "étiquette": 0, "x": feature and feature[1]} for i in ids],
        )
    texts = {
        "features.json": json.dumps(
            {"pythonClassName": "FeaturesDict", "featuresDict": {"features": features}},
            indent=1,
            ensure_ascii=False,
        ),
        "dataset_info.json": json.dumps(
            {"name": "made", "splits": [{"name": "train", "shardLengths": list(map(str, counts))}]}
        ),
        "étiquette.labels.txt": "café\nnaïve\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder
