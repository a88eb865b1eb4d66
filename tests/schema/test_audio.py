"""`Audio` against soundfile and soxr on whole files."""

import io
import json

import numpy as np
import pytest
import soundfile
import soxr
import torch

from tests.support.helpers import write
from tests.support.media import piped_sound, sound, tone
from tests.support.tfds_folders import folder_of
from tf2torch import (
    Audio,
    CorruptRecordError,
    FeatureList,
    Fixed,
    RecordId,
    SchemaError,
    StepId,
    TFRecordDataset,
    TFRecordWriter,
    VarLen,
    from_tfds,
    mix,
)
from tf2torch.schema.media.sound_file import SoundFile

FORMATS = [
    ("WAV", "IMA_ADPCM"),
    ("WAV", "PCM_16"),
    ("WAV", "FLOAT"),
    ("FLAC", None),
    ("OGG", None),
    ("MP3", None),
]


def dataset_of(path, files, spec, **options):
    records = [{"x": data} for data in files]
    features = {"x": spec, "id": RecordId(), "at": StepId()}
    return TFRecordDataset(write(path, records), features, **{"batch_size": 9, **options})


def reference(data, rate=None, mono=True):
    samples, stored = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    samples = samples.mean(1) if mono else samples
    return (soxr.resample(samples, stored, rate) if rate else samples).clip(-1, 1)


@pytest.mark.parametrize(("kind", "subtype"), FORMATS)
@pytest.mark.parametrize(("rate", "mono"), [(None, True), (16_000, False), (48_000, True)])
def test_whole_files_and_their_crops_equal_the_libraries(tmp_path, kind, subtype, rate, mono):
    files = [sound(tone(length, 2), 22_050, kind, subtype) for length in (30_001, 9000)]
    dataset = dataset_of(tmp_path / "a", files, Audio(rate, mono), shuffle=True)
    expected, (batch,) = [reference(data, rate, mono) for data in files], dataset
    assert batch["x"].dtype == torch.float32 and dataset.features["x"].sample_rate == (
        rate or 22_050
    )
    for n, row in zip(batch["id"], batch["x"], strict=True):
        np.testing.assert_allclose(row, expected[n], atol=1e-6)
    crops = dataset.windows(1000, per_record=4)
    for batch in [*crops, *crops, *dataset.windows(4000, stride=4000)]:
        for n, at, row in zip(batch["id"], batch["at"], batch["x"], strict=True):
            np.testing.assert_allclose(row, expected[n][at : at + len(row)], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "codec"), [("flac", "flac"), ("mp3", "libmp3lame"), ("wav", "pcm_s16le")]
)
def test_a_file_that_states_no_length_is_counted(tmp_path, kind, codec):
    import av

    data = piped_sound(tone(48_000) * (np.arange(48_000) < 9000)[:, None], kind, codec, abr="1")
    length = sum(frame.samples for frame in av.open(io.BytesIO(data)).decode())
    dataset = dataset_of(tmp_path / "a", [data], Audio())
    ((whole,),) = [batch["x"] for batch in dataset]
    assert len(whole) == length
    (crops,) = dataset.windows(7000, stride=7000, pad=True)
    assert torch.equal(crops["x"][crops["mask"]], whole) and not crops["x"][~crops["mask"]].any()


def test_buckets_are_planned_from_headers_alone(tmp_path, monkeypatch):
    files = [sound(tone(100 * n), 8000) for n in range(1, 9)]
    buckets = dataset_of(tmp_path / "a", files, Audio(16_000), batch_size=None).bucket("x", 3200)
    with monkeypatch.context() as patch:
        patch.delattr(SoundFile, "read")
        assert len(buckets) == 3
    assert [batch["x"].lengths.tolist() for batch in buckets] == [
        [1600, 1400],
        [1200, 1000],
        [800, 600, 400, 200],
    ]


def test_mixed_rates_and_channels_are_refused_with_their_record(tmp_path):
    files = [sound(tone(80), 8000), sound(tone(80, 2), 16_000)]
    with pytest.raises(
        SchemaError, match=r"record 1 .* 16000, but another has 8000.* Audio\(8000\)"
    ):
        list(dataset_of(tmp_path / "a", files, Audio(), batch_size=1, on_error="skip"))
    assert next(iter(dataset_of(tmp_path / "a", files, Audio(8000))))["x"].lengths.tolist() == [
        80,
        40,
    ]
    with pytest.raises(SchemaError, match=r"record 1 .* has 2 channel"):
        list(dataset_of(tmp_path / "a", files, Audio(8000, mono=False)))
    both = [dataset_of(tmp_path / str(n), [data], Audio()) for n, data in enumerate(files)]
    with pytest.raises(ValueError, match="agree on the sample rate"):
        mix(both, [1, 1], steps=1)


def claiming(samples):
    data = bytearray(sound(tone(5000)))
    data[21:26] = (data[21] >> 4 << 36 | samples).to_bytes(5, "big")
    return bytes(data)


BAD = {
    "no WAV, FLAC": b"plain bytes" * 9,
    "ends before|cut short|lost sync": sound(tone(50_000))[:9000],
    "cut short": sound(tone(50_000), kind="WAV")[:9000],
    "it is cut short": sound(tone(90_000), kind="OGG")[:-99],
    "limit is 2": claiming(2**35),
    "limit of 1 GiB": claiming(2**30),
    "MP4, WebM": piped_sound(tone(999), "webm", "libopus"),
    "joined": 2 * sound(tone(9000), kind="MP3"),
    "several files": 2 * sound(tone(9000), kind="OGG"),
    "far outside": sound(tone(99) * 2**15, kind="WAV", subtype="FLOAT"),
    "NaN": sound(np.full(99, np.nan), kind="WAV", subtype="FLOAT"),
}


@pytest.mark.parametrize("message", BAD)
def test_on_error_governs_what_cannot_be_decoded(tmp_path, message):
    files = [sound(tone(99)), BAD[message], sound(tone(98))]
    with pytest.raises(CorruptRecordError, match=f"record 1 .* is not usable audio: .*({message})"):
        list(dataset_of(tmp_path / "a", files, Audio()))
    dataset = dataset_of(tmp_path / "a", files, Audio(), on_error="skip", batch_size=None)
    crops = dataset.windows({"x": lambda anchor, length, seed: length[:, None] - 1}, per_record=1)
    for shaped in [dataset, crops, dataset.bucket("x", 2**30)]:
        with pytest.warns(match="Skipped 1"):
            ids = torch.cat([item["id"].reshape(-1) for item in shaped])
        assert sorted(ids.tolist()) == [0, 2]


@pytest.mark.parametrize("size", [0x7FFFF000, 0xFFFFFFFF, 2 * (999 + 44)])
def test_a_wav_from_a_pipe_or_with_its_header_counted_twice_is_whole(tmp_path, size):
    data = bytearray(sound(tone(999), kind="WAV"))
    data[4:8] = data[40:44] = size.to_bytes(4, "little")
    (record,) = dataset_of(tmp_path / "a", [bytes(data)], Audio(), batch_size=None)
    assert np.array_equal(record["x"], tone(999)[:, 0])


def test_a_state_stays_small_and_a_recording_can_be_derived_from(tmp_path):
    dataset = dataset_of(tmp_path / "a", [sound(tone(20_000))], Audio())
    assert len(json.dumps(dataset.windows({"x": range(16_000)}, per_record=1).state_dict())) < 999
    loud = dataset.derive(lambda record: {"peak": record["x"].max()}, keys="x")
    assert next(iter(loud))["peak"].item() == tone(20_000).max()


def test_samples_are_written_without_loss(tmp_path):
    rows, features = [torch.rand(5), torch.rand(3)], {"x": Audio(8000), "y": VarLen(Audio(8000))}
    with TFRecordWriter(tmp_path / "a", features=features) as writer:
        writer.write({"x": rows[0], "y": [rows[1], sound(tone(7), 8000)]})
        with pytest.raises(ValueError, match=r"in \[-1, 1\]"):
            writer.write({"x": torch.tensor([2.0]), "y": []})
    (record,) = TFRecordDataset(tmp_path / "a", features)
    assert torch.equal(record["x"], rows[0]) and record["y"].lengths.tolist() == [3, 7]


@pytest.mark.parametrize("is_lazy", [False, True])
def test_tfds_audio_is_read_from_samples_or_from_files(tmp_path, is_lazy):
    samples = tone(900)[:, 0]
    options = {"shape": {"dimensions": ["-1"]}, "dtype": "int64", "sampleRate": "8000"}
    feature = {"pythonClassName": "Audio", "audio": {**options, "lazyDecode": is_lazy}}
    folder_of(tmp_path, feature, sound(samples, 8000) if is_lazy else (samples * 2**15).astype(int))
    for rate in (None, 16_000):
        dataset = from_tfds(tmp_path, "train", features={"x": Audio(rate)})
        expected = soxr.resample(samples, 8000, rate) if rate else samples
        np.testing.assert_allclose(next(iter(dataset))["x"], expected, atol=1e-6)
        assert next(iter(dataset.windows(5, per_record=1)))["x"].shape == (5,)


def test_a_stated_length_makes_buckets_and_a_negative_one_is_refused(tmp_path):
    path = write(tmp_path / "a", [{"n": n} for n in (4, 1, 3, 1, -2)])
    dataset = TFRecordDataset(path, {"n": Fixed(torch.int32)})
    assert [b["n"].tolist() for b in dataset.subset(range(4)).bucket("n", 8)] == [[4, 3], [1, 1]]
    with pytest.raises(SchemaError, match=r"record 4 .* is -2, which is no length"):
        len(dataset.bucket("n", 8))


def test_inspect_gives_rates_and_durations_and_code_that_reads_them(tmp_path, command):
    files = [
        sound(tone(8000), 8000),
        sound(tone(8000), 16_000, "MP3"),
        sound(tone(4000), 8000, "WAV"),
    ]
    _, output = command("inspect", write(tmp_path / "a", [{"x": data} for data in files]))
    assert "8000 to 16000 Hz, 0.5 to 1 s, 1 channel" in " ".join(output.split())
    exec(output[output.index("import tf2torch") :], names := {})
    assert sorted(names["batch"]["x"].lengths.tolist()) == [4000, 4000, 8000]


def test_an_mp3_whose_first_frames_are_the_densest_is_read_to_its_end(tmp_path):
    import av

    noisy = np.random.default_rng(0).uniform(-0.9, 0.9, 80_000) * (np.arange(80_000) < 3000)
    data = piped_sound(noisy.astype(np.float32), "mp3", "libmp3lame", flags="+qscale")
    length = sum(frame.samples for frame in av.open(io.BytesIO(data)).decode())
    assert soundfile.info(io.BytesIO(data)).frames < length / 2
    assert next(iter(dataset_of(tmp_path / "a", [data], Audio())))["x"].lengths.tolist() == [length]


def test_a_length_that_is_stated_too_short_is_refused_where_it_describes_a_feature(tmp_path):
    records = [{"x": sound(tone(100), 8000), "n": n, "ms": 12} for n in (100, 100, 100, 99)]
    path, numbers = write(tmp_path / "a", records), dict.fromkeys(["n", "ms"], Fixed(int))
    for rate, record in [(None, 3), (16_000, 0)]:
        dataset = TFRecordDataset(path, {"x": Audio(rate), **numbers})
        with pytest.raises(SchemaError, match=f"record {record} .* Bucket by 'x' itself"):
            list(dataset.bucket("n", 999))
        assert len(list(dataset.bucket("ms", 24))) == 2


def test_what_windows_would_leave_out_or_could_mistake_is_said(tmp_path):
    records = [({"x": sound(tone(n))}, {"words": [1, 2]}) for n in (50, 200)]
    dataset = TFRecordDataset(
        write(tmp_path / "a", records), {"x": Audio(), "words": FeatureList(int)}
    )
    with pytest.raises(ValueError, match=r"as in keys=\['x'\]"):
        dataset.windows(100, per_record=1)
    with pytest.warns(match="1 of the 2 records are too short in 'x'"):
        assert len(dataset.windows(100, per_record=1, keys=["x"])) == 1
