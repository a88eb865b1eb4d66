import pytest

from tests.support.helpers import ids_of, numbered, write
from tf2torch import CorruptRecordError, TFRecordDataset


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for i in (2, 0, 1):
        write(tmp_path / "d [x]" / f"train-{i:05}-of-00003", [{"id": i}], [None, "gzip", "zlib"][i])
    for name in ["_SUCCESS", ".train.crc", "info.json", "other.idx", "schema.pbtxt"]:
        (tmp_path / "d [x]" / name).write_text("not data")
    for name in ["train-0.spec", "train_stats.pb"]:
        write(tmp_path / "d [x]" / name, [{"id": 99}])
    monkeypatch.chdir(tmp_path / "d [x]")
    return tmp_path / "d [x]"


def test_every_spelling_finds_the_data_files_in_order(folder):
    for paths in [
        folder,
        str(folder),
        folder.as_uri(),
        ".",
        "train*",
        "*",
        "**/train-*",
        "train@3",
        ["train@3"],
    ]:
        assert ids_of(TFRecordDataset(paths)) == [0, 1, 2], paths


def test_a_list_keeps_its_order_and_a_named_sidecar_is_read(folder):
    paths = ["train-00002-of-00003", folder / "train-00000-of-00003", "train-0.spec"]
    assert ids_of(TFRecordDataset(iter(paths))) == [2, 0, 99]


def test_a_dataset_outlives_a_change_of_directory(folder, monkeypatch):
    dataset = TFRecordDataset("train-*")
    monkeypatch.chdir("/")
    assert ids_of(dataset) == [0, 1, 2]


def test_a_shard_damaged_beyond_recognition_is_not_taken_for_a_sidecar(folder):
    (folder / "train-00001-of-00003").write_bytes(b"\xff" * 50)
    with pytest.raises(CorruptRecordError, match="train-00001"):
        list(TFRecordDataset(folder))


@pytest.mark.parametrize(
    ("paths", "error", "message"),
    [
        ("valid-*", FileNotFoundError, r"No file matches valid-\*"),
        ("absent", FileNotFoundError, "absent"),
        ("train@4", FileNotFoundError, "train-00000-of-00004"),
        ("..", FileNotFoundError, "subfolders"),
        ([], ValueError, "empty"),
        (3, TypeError, "str or PathLike"),
        ("/dev/null", ValueError, "device"),
    ],
)
def test_paths_that_lead_to_no_data_say_so(folder, paths, error, message):
    with pytest.raises(error, match=message):
        TFRecordDataset(paths)


def test_a_pattern_that_also_matches_a_folder_of_data_is_refused(folder):
    (folder / "train-logs").mkdir()
    (folder / "train-logs/output").write_text("nothing but text")
    assert ids_of(TFRecordDataset("train-*")) == [0, 1, 2]
    write(folder / "train-more" / "part", [{"id": 9}])
    with pytest.raises(ValueError, match=r"train-more\. To read .* \*\*"):
        TFRecordDataset("train-*")


SIDECAR_SUFFIXES = [".crc", ".json", ".idx", ".index", ".tfindex", ".spec", ".pbtxt", ".txt"]


@pytest.mark.filterwarnings("error")
def test_sidecars_are_left_out_in_silence_and_a_named_file_is_read_as_often_as_named(tmp_path):
    numbered(tmp_path, [2])
    suffixed = [f"other{suffix}" for suffix in SIDECAR_SUFFIXES]
    for name in [".hidden", "_SUCCESS", "README", "other_stats.pb", *suffixed]:
        write(tmp_path / name, [{"id": 9}])
    assert ids_of(TFRecordDataset(tmp_path)) == [0, 1]
    assert ids_of(TFRecordDataset([tmp_path / "README"] * 2)) == [9, 9]
