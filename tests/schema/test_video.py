"""`Video` against PyAV's plain loop over all frames."""

import numpy as np
import PIL.Image
import pytest
import torch

from tests.support.helpers import plain, write
from tests.support.images import encoded
from tests.support.media import all_frames, moving, sound, tone, video
from tests.support.tfds_folders import folder_of, image, in_sequence
from tf2torch import (
    Audio,
    CorruptRecordError,
    FeatureList,
    Image,
    Loader,
    RandomCrop,
    RecordId,
    SchemaError,
    StepId,
    TFRecordDataset,
    VarLen,
    Video,
    from_tfds,
)
from tf2torch.schema.media.video_file import VideoFile

FRAMES = moving(40)
KINDS = {
    "h264": {"g": "8"},
    "open groups": {"x264-params": "keyint=9:open-gop=1:bframes=3:b-adapt=0:scenecut=0"},
    "gradual refresh": {"x264-params": "keyint=10:intra-refresh=1"},
    "uneven rate": {"g": "8", "times": [n * n for n in range(40)]},
    "edit list": {"g": "8", "times": list(range(-3, 37))},
    "webm": {"kind": "webm", "codec": "libvpx-vp9", "g": "8", "cpu-used": "8"},
    "xvid": {"kind": "avi", "codec": "mpeg4", "g": "8"},
    "reordered avi": {"kind": "avi", "g": "8", "bf": "2"},
    "transport stream": {"kind": "mpegts", "g": "8"},
    "bare stream": {"kind": "h264", "g": "8"},
    "mjpeg": {"kind": "mov", "codec": "mjpeg", "pixels": "yuvj420p"},
}


def dataset_of(path, files, spec, **options):
    features = {"x": spec, "id": RecordId(), "at": StepId()}
    return TFRecordDataset(write(path, [{"x": data} for data in files]), features, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_any_frames_equal_those_of_a_plain_decoding(tmp_path, kind):
    data = video(FRAMES, **KINDS[kind])
    dataset, expected = dataset_of(tmp_path / "a", [data], Video()), all_frames(data)
    assert np.array_equal(next(iter(dataset))["x"], expected)
    offsets = np.array([9, -1, 0, 0, 20])
    clips = dataset.windows({"x": offsets}, pad="edge")
    assert len(clips) == len(expected)
    for clip in clips:
        steps = (clip["at"].item() + offsets).clip(0, len(expected) - 1)
        assert np.array_equal(clip["x"], expected[steps])


@pytest.mark.parametrize("kind", ["mp4", "matroska"])
@pytest.mark.parametrize("mirrors", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_frames_are_upright_as_a_player_shows_them(tmp_path, kind, mirrors, quarters):
    data = video(FRAMES[:12], kind, turn=(90 * quarters, mirrors), g="4")
    expected = np.rot90(all_frames(data), quarters, (2, 3))[..., :: -1 if mirrors else 1]
    dataset = dataset_of(tmp_path / "a", [data], Video())
    assert np.array_equal(next(iter(dataset))["x"], expected)
    clips = [clip["x"] for clip in dataset.windows(3, stride=3)]
    assert np.array_equal(torch.cat(clips), expected)


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    data = video(FRAMES[:3], "avi", "mpeg4")
    latin = data.replace(b"Lavf", "Café".encode("latin-1"))
    assert latin != data
    assert np.array_equal(
        next(iter(dataset_of(tmp_path / "a", [latin], Video())))["x"], all_frames(data)
    )


def test_only_the_frames_from_a_keyframe_on_are_decoded(tmp_path, monkeypatch):
    decoded, real = [], VideoFile._from_packet  # noqa: SLF001
    monkeypatch.setattr(
        VideoFile, "_from_packet", lambda *given: (decoded.append(x) or x for x in real(*given))
    )
    dataset = dataset_of(tmp_path / "a", [video(FRAMES, g="8", sc_threshold="0")], Video())
    list(
        dataset.windows(
            {"x": lambda anchor, length, seed: 0 * anchor[:, None] + torch.tensor([33, 9])},
            per_record=1,
        )
    )
    assert len(decoded) == 4


def test_frames_are_cropped_and_batched_as_a_sequence_of_images_is(tmp_path):
    files = [video(FRAMES[:5]), video(moving(7, 24, 24))]
    pngs = [
        [encoded(PIL.Image.fromarray(x.transpose(1, 2, 0))) for x in all_frames(data)]
        for data in files
    ]
    for arguments in [(), (16, RandomCrop(flip=True)), ((8, 20), "center")]:
        ours = dataset_of(tmp_path / "a", files, Video(*arguments), batch_size=2)
        theirs = dataset_of(tmp_path / "b", pngs, VarLen(Image(*arguments)), batch_size=2)
        assert plain(list(ours)) == plain(list(theirs))
        found = [d.windows(3, keys=["x"], pad=True, per_record=2) for d in (ours, theirs)]
        assert plain(list(Loader(found[0], num_workers=1))) == plain(list(found[1]))


def test_a_track_of_another_length_stays_whole_beside_the_frames(tmp_path):
    record = (
        {"video": video(FRAMES[:6]), "audio": sound(tone(50))},
        {"label": [*range(6)], "mel": [1.0] * 4},
    )
    features = {
        "video": Video(),
        "audio": Audio(),
        "label": FeatureList(int),
        "mel": FeatureList(float),
    }
    dataset = TFRecordDataset(write(tmp_path / "a", [record]), features, batch_size=2)
    with pytest.raises(SchemaError, match=r"'mel' has 4 steps, .* with 'mel': None"):
        len(dataset.windows({"video": range(3)}))
    batch = next(iter(dataset.windows({"video": range(3), "mel": None})))
    assert batch["video"].shape == (2, 3, 3, 32, 48) and batch["label"].tolist() == [0, 1]
    assert (batch["audio"].lengths.tolist(), batch["mel"].lengths.tolist()) == ([50, 50], [4, 4])
    assert next(iter(dataset.windows({"label": range(3), "mel": None})))["video"].shape == (
        2,
        3,
        32,
        48,
    )


def garbled():
    data = bytearray(video(FRAMES, g="8"))
    start = data.index(b"mdat") + 4
    data[start : start + 2000] = bytes(range(250)) * 8
    return bytes(data)


@pytest.mark.parametrize(
    "kind", ["text", "sound", "cut", "cut mkv", "cut avi", "garbled", "playlist"]
)
def test_on_error_governs_what_cannot_be_decoded(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp4").write_bytes(good := video(FRAMES[:4]))
    bad = {
        "text": b"no video",
        "sound": sound(tone(99), kind="OGG"),
        "cut": good[:-300],
        "cut mkv": video(FRAMES, "matroska")[:-900],
        "cut avi": video(FRAMES, "avi", "mpeg4")[:-2000],
        "garbled": garbled(),
        "playlist": b"ffconcat version 1.0\nfile other.mp4\n",
    }[kind]
    with pytest.raises(CorruptRecordError, match=r"record 1 .* is not usable video"):
        list(dataset_of(tmp_path / "a", [good, bad], Video()))
    dataset = dataset_of(tmp_path / "a", [good, bad], Video(8), on_error="skip", batch_size=2)
    for shaped in (dataset, dataset.windows(2, stride=99)):
        with pytest.warns(match="Skipped 1"):
            assert [batch["id"].tolist() for batch in shaped] == [[0]]


def test_too_many_pixels_are_refused_before_memory_is_taken(tmp_path):
    dataset = dataset_of(tmp_path / "a", [video(FRAMES)], Video(4000))
    with pytest.raises(CorruptRecordError, match=r"its 40 frames would take .* limit of 1 GiB"):
        list(dataset)


def test_tfds_has_a_videos_frames_or_its_file(tmp_path):
    data = video(FRAMES[:3])
    pngs = [encoded(PIL.Image.fromarray(x.transpose(1, 2, 0))) for x in all_frames(data)]
    string = {"pythonClassName": "Tensor", "tensor": {"shape": {}, "dtype": "string"}}
    found = []
    for name, feature, value in [("a", in_sequence(image("uint8", 3)), pngs), ("b", string, data)]:
        (tmp_path / name).mkdir()
        folder_of(tmp_path / name, feature, value)
        found += [list(from_tfds(tmp_path / name, "train", features={"x": Video(8)}).windows(2))]
    assert plain(found[0]) == plain(found[1]) and found[0][0]["x"].shape == (2, 3, 8, 8)


def test_inspect_gives_rate_duration_and_size(tmp_path, command):
    _, output = command("inspect", write(tmp_path / "a", [{"x": video(FRAMES)}]))
    expected = "MP4, 25 frames a second, 1.6 s, frames 40, height 32, width 48"
    assert expected in " ".join(output.split())
    exec(output[output.index("import tf2torch") :], names := {})
    assert names["batch"]["x"].values.shape == (40, 3, 32, 48)


def test_what_is_derived_from_frames_counts_against_the_buffer(tmp_path):
    dataset = dataset_of(
        tmp_path / "a", [video(FRAMES)] * 99, Video(), shuffle=True, shuffle_buffer_mb=1
    )
    flipped = dataset.derive(lambda record: {"x": record["x"].flip(-1)}, keys="x")
    (shuffle,) = flipped.windows(2, per_record=1).state_dict()["shuffles"]
    assert shuffle["window"] * FRAMES.nbytes < 2**20
