"""The data code of the examples of sound, video, goals, protos, balancing and pairs."""

import io
import re
import runpy
import types

import numpy as np
import PIL.Image
import soundfile
import soxr
import torch

from tests.support.helpers import PUBLIC, ROOT, flat, needs_public_data
from tests.support.media import all_frames
from tf2torch import TFRecordDataset, VarLen


def example(name):
    return types.SimpleNamespace(**runpy.run_path(ROOT / f"examples/{name}.py"))


def scores(capsys):
    return list(map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out)))


def pixels(jpeg):
    return np.asarray(PIL.Image.open(io.BytesIO(jpeg))).transpose(2, 0, 1)


def test_speech_in_buckets(tmp_path, capsys):
    (speech := example("speech")).main(tmp_path)
    assert scores(capsys)[0] > 90
    files = [
        soundfile.read(io.BytesIO(r["audio"]), dtype="f4")
        for r in TFRecordDataset(tmp_path / "speech")
    ]
    batches = [batch["audio"] for batch in speech.utterances(tmp_path / "speech")]
    assert max(audio.to_padded().numel() for audio in batches) <= speech.MAX_SAMPLES
    expected = [
        samples if rate == 16_000 else soxr.resample(samples, rate, 16_000)
        for samples, rate in files
    ]
    assert sorted(flat(audio.tolist() for audio in batches)) == sorted(x.tolist() for x in expected)


def test_video_clips_from_mp4_and_from_jpeg_frames(tmp_path, capsys):
    (videos := example("video_classifier")).main(tmp_path)
    assert [score > 90 for score in scores(capsys)] == [True, True]
    for name, spec in [("mp4", videos.FROM_MP4), ("jpeg", videos.FROM_JPEGS)]:
        decode = all_frames if name == "mp4" else lambda jpegs: np.stack(list(map(pixels, jpegs)))
        whole = [decode(record["video"]) for record in TFRecordDataset(tmp_path / name)]
        rows = list(videos.clips(tmp_path / name, spec).with_options(batch_size=None))
        assert sorted(row["id"] for row in rows) == list(range(16))
        for row in rows:
            assert np.array_equal(row["video"], whole[row["id"]][row["start"] :][:8:2])


@needs_public_data
def test_goals_are_later_frames_of_their_episode():
    goals, folder = example("goal_relabelling"), PUBLIC / "corpus/octo-models+octo/bridge_dataset"
    features = {goals.CAMERA: VarLen(bytes), goals.ACTION: VarLen(float)}
    episodes, distances = TFRecordDataset(folder / "1.0.0/*-train.*", features), set()
    for episode, batch in zip(episodes, goals.samples(folder, batch_size=10), strict=True):
        frames, steps = np.stack(list(map(pixels, episode[goals.CAMERA]))), np.arange(10)[:, None]
        assert np.array_equal(batch["frames"], frames[(steps + [-1, 0]).clip(0)])  # noqa: RUF005
        actions = episode[goals.ACTION].view(10, 7)[(steps + np.arange(4)).clip(0, 9)]
        assert torch.equal(batch["actions"], actions)
        for step, goal in enumerate(batch["goal"]):
            later = [np.array_equal(goal, frame) for frame in frames[min(step + 1, 9) :]]
            distances.add(later.index(True))
    assert len(distances) > 6


def test_another_proto_is_filtered_and_seeded(tmp_path):
    (protos := example("other_protos")).main(tmp_path)
    dataset = protos.scenarios(tmp_path / "scenarios").with_options(batch_size=None)
    epochs = [sorted(dataset, key=lambda row: row["track"][0]) for _ in range(2)]
    for number, *rows in zip(range(0, 40, 3), *epochs, strict=True):
        assert rows[0]["seed"] != rows[1]["seed"]
        for row in rows:
            torch.manual_seed(row["seed"])
            assert torch.equal(row["noisy"], number + torch.randn(1 + number % 5))


def test_classes_are_balanced_and_validation_keeps_every_record(tmp_path, capsys):
    (balanced := example("balanced_classes")).main(tmp_path)
    assert scores(capsys)[0] > 90
    train, validation = balanced.datasets(tmp_path / "points")
    labels = torch.cat([batch["label"] for batch in train.with_options(drop_last=False)])
    assert (labels.bincount() - 1000).abs().max() < 10 and len(labels) == 4000
    held_out = {tuple(x) for batch in validation for x in batch["x"].tolist()}
    assert len(held_out) == 1000
    assert not held_out & {tuple(x) for batch in train for x in batch["x"].tolist()}


def test_each_target_attends_to_its_own_input(tmp_path, capsys):
    (pairs := example("text_pairs")).main(tmp_path)
    assert scores(capsys)[0] > 90
    found = []
    for batch in pairs.packed_pairs(tmp_path / "pairs"):
        for row, ids in enumerate(batch["segment_ids/targets"]):
            for own in (ids == number for number in range(1, ids.max() + 1)):
                targets, (seen,) = (
                    batch["targets"][row, own],
                    batch["cross_attention_mask"][row, own].unique(dim=0),
                )
                assert batch["decoder_inputs"][row, own].tolist() == [0, *targets[:-1]]
                found.append((batch["inputs"][row, seen].tolist(), targets.tolist()))
    assert sorted(found) == sorted((a.tolist(), b.tolist()) for a, b in pairs.make_pairs())
