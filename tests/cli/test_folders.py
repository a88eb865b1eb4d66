"""The command on folders that are incomplete, hold bad images, or are ArrayRecord."""

import os

import pytest

from tests.support.array_records import write_array_documents, write_array_record
from tests.support.command import report_of
from tests.support.helpers import example, flip, frames, ids_of, ints, rewrite, write, write_raw
from tests.support.images import encoded, picture
from tests.support.tfds_folders import ID, describe
from tf2torch import CorruptRecordError, Image, SchemaError, TFRecordDataset, from_tfds


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_the_commands_work_on_a_partly_downloaded_tfds_folder(command, tmp_path, file_format):
    describe(tmp_path, {"id": ID}, {"test": [1], "train": [1] * 4}, fileFormat=file_format)
    code, output = command("inspect", tmp_path)
    assert (code, "Only the description" in output) == (2, True)
    for shard in (1, 3):
        path = tmp_path / f"d-train.{file_format}-{shard:05}-of-00004"
        save = write_raw if file_format == "tfrecord" else write_array_record
        save(path, [example(id=ints(shard))])
    for name, *options in [["inspect"], ["head"], ["index"], ["bench", "--seconds", 0.01]]:
        code, output = command(name, tmp_path, *options)
        assert (code, "2 of 4 shards are missing" in output) == (0, True), output
    report = report_of(command, "inspect", tmp_path)[1]
    exec(report["code"], found := {})
    assert (report["records"], sorted(found["batch"]["id"].tolist())) == (2, [1, 3])
    code, report = report_of(command, "verify", tmp_path)
    assert (code, report["good_records"], len(report["missing_shards"])) == (1, 2, 3)
    with pytest.raises(FileNotFoundError, match="2 of 4 shards are missing") as caught:
        from_tfds(tmp_path, "train")
    assert ids_of(from_tfds(tmp_path, str(caught.value).split("'")[-2])) == [1, 3]


def test_verify_reports_missing_shards_and_mixed_sets(command, tmp_path):
    first, _, third = paths = [tmp_path / f"t-{n:05}-of-00003" for n in range(3)]
    for path in paths:
        write(path, [{"id": 0}])
    assert command("verify", first, third)[0] == command("verify", tmp_path)[0] == 0
    paths[1].unlink()
    for spelling in [[tmp_path], [tmp_path / "t-*"], [tmp_path / "t@3"], [first, third]]:
        code, report = report_of(command, "verify", *spelling)
        assert (code, report["missing_shards"], report["damage"]) == (1, [str(paths[1])], [])
    assert command("verify", first)[0] == 0
    write(paths[1], [{"id": 0}])
    older = write(tmp_path / "t-00000-of-00001", [{"id": 0}])
    for spelling in [[tmp_path], [older, *paths]]:
        code, report = report_of(command, "verify", *spelling)
        assert (code, report["mixed_sets"]) == (1, [[str(older), str(first)]])
    assert "2 sets of shards are mixed" in command("verify", tmp_path)[1]


def test_verify_images_finds_exactly_what_training_would_fail_on(command, tmp_path):
    jpeg, png = encoded(picture(), "JPEG"), encoded(picture())
    images = [jpeg, jpeg[:700], png, png[:100], b"<html>404</html>", b"", jpeg, png]
    records = [
        ({"id": n, "image": image, "note": "GIF is text" * n}, {"frames": [png, png]})
        for n, image in enumerate(images)
    ]
    records[6][1]["frames"][1] = png[:100]
    path, good = write(tmp_path / "data", records), tmp_path / "good"
    assert command("verify", path)[0] == 0
    code, report = report_of(command, "verify", path, "--images", "--salvage", good)
    assert (code, report["images"], report["good_records"]) == (1, 24, 3)
    assert [damage["record"] for damage in report["damage"]] == [1, 3, 4, 5, 6]
    assert "'frames', value 1," in report["damage"][-1]["reason"]
    with pytest.raises((CorruptRecordError, SchemaError)) as caught:
        list(TFRecordDataset(path, {"image": Image()}))
    assert caught.value.offset == report["damage"][0]["offset"]
    assert ids_of(TFRecordDataset(good, ["id"])) == [0, 2, 7]
    assert len(list(TFRecordDataset(good, {"image": Image()}))) == 3
    assert "9 image(s) tried; no damage" in command("verify", good, "--images")[1]


def test_verify_images_goes_by_what_tfds_declares_or_says_that_there_are_none(command, tmp_path):
    path = write(tmp_path / "d-train.tfrecord-00000-of-00001", [{"image": b"not found"}])
    assert "no images found" in command("verify", path, "--images")[1]
    describe(tmp_path, {"image": {"pythonClassName": "Image", "image": {}}}, {"train": [1]})
    code, output = command("verify", tmp_path, "--images")
    assert (code, "feature 'image' is not a usable image" in output) == (1, True)


def test_index_mends_an_index_that_only_seems_to_fit(command, tmp_path):
    path = write_raw(tmp_path / "data", [b"a", b"bbb", bytes(40)])
    command("index", path)
    rewrite(path, frames([b"aa", b"bb", bytes(40)]))
    with pytest.raises(CorruptRecordError, match="its index has changed"):
        list(TFRecordDataset(path, bytes))
    command("index", path)
    assert list(TFRecordDataset(path, bytes)) == [b"aa", b"bb", bytes(40)]


def test_the_commands_read_array_record_files(command, tmp_path, monkeypatch):
    options = "group_size:1,uncompressed"
    folder = write_array_documents(tmp_path / "data", [3, 1, 2, 2], 2, options)
    report = report_of(command, "inspect", folder)[1]
    exec(report["code"], found := {})
    assert (report["records"], report["compression"]) == (4, {"ArrayRecord": 2})
    assert sorted(found["batch"]["n"].tolist()) == [0, 1, 2, 3]
    assert "part-00001, record 0\n  n: 2\n" in command("head", folder)[1]
    assert command("index", folder, "--dali")[0] == 2

    assert command("index", folder, "--lengths", "tokens")[0] == 0
    assert sorted(os.listdir(folder))[2:] == ["tf2torch.lengths.index"]
    with monkeypatch.context() as patch:
        patch.delattr("tf2torch.shaping.measure.scan")
        assert len(TFRecordDataset(folder).pack("tokens", 4)) == 2
    write_array_documents(folder, [4, 4, 4, 4], 2, options)  # in files of the same size and end
    assert len(TFRecordDataset(folder).pack("tokens", 4)) == 4

    flip(folder / "part-00000", (folder / "part-00000").read_bytes().rindex(b"tokens"))
    code, report = report_of(command, "verify", folder, "--salvage", tmp_path / "good")
    assert (code, [(d["record"], d["offset"]) for d in report["damage"]]) == (1, [(1, None)])
    assert [record["n"] for record in TFRecordDataset(tmp_path / "good")] == [0, 2, 3]


def test_verify_counts_the_files_of_no_bytes(command, tmp_path):
    write(tmp_path / "a-0", [{"id": 1}])
    (tmp_path / "a-1").touch()
    assert "no damage; 1 file(s) of 0 bytes" in command("verify", tmp_path)[1]
