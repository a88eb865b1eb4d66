"""The recipes of docs/writing.md give what they say."""

import re

import pytest
import torch

from tests.support.helpers import PUBLIC, ROOT, needs_public_data, plain, torchrun, write
from tests.support.images import distance, encoded, picture
from tf2torch import Image, TFRecordDataset, VarLen, from_tfds

PAGE = (ROOT / "docs/writing.md").read_text()
START, PREDICTIONS, PYTORCH, EPISODES, TEXT, IMAGES = re.findall(r"```python\n(.*?)```", PAGE, re.S)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(recipe):
    assert recipe.count("\n") <= 15
    exec(START + recipe, names := {})
    return names


def test_two_ranks_write_predictions_to_a_bucket_in_the_inputs_order(tmp_path, s3, monkeypatch):
    x = torch.rand(1001, 8)
    for name, ids in [("a", range(700)), ("b", range(700, 1001))]:
        write(f"inputs/{name}", [{"id": n, "x": x[n]} for n in ids])
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3["endpoint_url"])
    (tmp_path / "job.py").write_text(START.partition("\n\n")[0] + "\n" + PREDICTIONS)
    torchrun(2, tmp_path / "job.py")
    (found,) = TFRecordDataset("s3://bucket/scores", batch_size=2000, storage_options=s3)
    assert found["id"].tolist() == list(range(1001))
    torch.manual_seed(0)
    torch.testing.assert_close(found["score"], torch.nn.Linear(8, 2)(x))


def test_a_pytorch_dataset():
    digits = run(PYTORCH)["digits"]
    (found,) = from_tfds("digits", "train", batch_size=100)
    assert all(map(torch.equal, (found["image"], found["label"]), digits.tensors))


@needs_public_data
def test_some_of_a_robots_episodes(tmp_path):
    (tmp_path / "bridge_dataset").symlink_to(PUBLIC / "corpus/octo-models+octo/bridge_dataset")
    names = run(EPISODES)
    expected = [each for each in names["bridge"] if b"pot" in each[names["say"]][0]]
    assert plain(list(from_tfds("pots", "train", features=names["cameras"]))) == plain(expected)
    assert from_tfds("pots", "train").features["steps/observation/image_0"] == VarLen(
        Image(mode="RGB")
    )


def test_text_that_is_tokenised_once():
    rows = run(TEXT)["rows"]
    tokens = [
        token for batch in rows for token in batch["tokens"][batch["segment_ids"] > 0].tolist()
    ]
    assert sorted(tokens) == sorted(b"one" + b"two words" + b"three more words")


def test_images_that_are_decoded_once(tmp_path):
    write("imagenet/0", [{"image/encoded": encoded(picture(256, 256))}] * 2)
    assert next(iter(run(IMAGES)["crops"]))["image/encoded"].shape == (2, 3, 224, 224)
    assert (
        distance(next(iter(from_tfds("pixels", "train")))["image/encoded"], picture(256, 256)) == 0
    )
    (shard,) = (tmp_path / "pixels/1.0.0").glob("*-of-*")
    assert round(shard.stat().st_size / 2000) == 197
