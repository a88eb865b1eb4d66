"""Folders as people have them: with other files, temporary output, links and broken sets."""

import fnmatch
import glob
import gzip
import os
import warnings

import fsspec
import pytest

from tests.support.helpers import example, frames, ids_of, ints
from tf2torch import CorruptRecordError, TFRecordDataset, mix

COPIES = ["t.rec.bak", "t.rec.1", "t(1).rec", "t.rec~", "t.rec.gz", "t_copy.rec", "t.old.rec"]
TEXT = b"name,label\nfirst,1\nsecond,2\n"


def fill(folder, contents):
    """A number stands for a file with one record of that id, and a str for a link."""
    for name, content in contents.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.symlink_to(content)
        else:
            is_id = isinstance(content, int)
            path.write_bytes(frames([example(id=ints(content))]) if is_id else content)
    return folder


def read(paths):
    """The ids, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return ids_of(TFRecordDataset(paths)), [str(warning.message) for warning in caught]


@pytest.mark.parametrize("shard", ["train.record", "part-00000", "data.gz", "a-00000-of-00001"])
def test_other_files_are_passed_over_with_one_warning(tmp_path, shard):
    others = {
        "BUILD": TEXT,
        "labels.csv": b"80,cat\n81,dog\n82,emu\n",  # which starts like a ZLIB stream
        "notes.ipynb": b"{}",
        "0.parquet": b"PAR1" + bytes(20),
        "table.tgz": gzip.compress(TEXT),
        "latest.ckpt": "gone",
        "loop": "loop",
    }
    fill(tmp_path, {shard: 7, **others, "run.log": "gone", "empty.csv": b""})
    os.mkfifo(tmp_path / "pipe")
    for paths in (tmp_path, tmp_path / "*", tmp_path / "**"):
        ids, (warning,) = read(paths)
        assert ids == [7] and "8 file(s)" in warning and "0.parquet, BUILD, labels.csv" in warning
    assert read(tmp_path / f"{shard[:3]}*") == ([7], [])


@pytest.mark.parametrize(
    ("sound", "ruined"),
    [
        ("train.dat", "more.DAT"),
        ("part-00000", "part-00001"),
        ("data.001", "more.002"),
        ("train.dat", "more.tfrecords"),
        ("train.dat", "RECORDS"),
        ("train.dat", "more-0-of-1"),
    ],
)
def test_a_ruined_file_that_is_named_like_a_shard_stays_an_error(tmp_path, sound, ruined):
    fill(tmp_path, {sound: 0, ruined: b"\xff" * 50})
    with pytest.raises(CorruptRecordError, match=ruined):
        read(tmp_path)
    (tmp_path / ruined).unlink()
    with pytest.raises(FileNotFoundError, match=f"link leads to gone.*{ruined}"):
        read(fill(tmp_path, {ruined: "gone"}))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_cut_in_its_first_record_is_an_error_whatever_its_name(tmp_path, pack):
    fill(tmp_path, {"train.dat": 0, "odd.name": pack(frames([os.urandom(200)]))[:100]})
    with pytest.raises(CorruptRecordError, match=r"odd\.name"):
        read(tmp_path)


def test_files_that_are_all_foreign_say_what_they_are_or_point_to_the_subfolders(tmp_path):
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    fill(tmp_path, {"a.bin": pointer, "b.dat": pointer})
    with pytest.raises(CorruptRecordError, match="git lfs pull"):
        read(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"a\.bin, b\.dat\. Name one of its subfolders"):
        read(fill(tmp_path, {"train/part-0": 4}))
    assert read(tmp_path / "*")[0] == read(tmp_path / "**/*")[0] == [4]
    with pytest.raises(CorruptRecordError):
        read([tmp_path / "train/part-0", tmp_path / "a.bin"])


SPARK = {
    "day=1/_SUCCESS": b"",
    "day=1/part-0": 0,
    "day=2/part-0": 1,
    "_temporary/0/_temporary/attempt_1/day=1/part-0": 0,
}


def test_a_wildcard_does_not_lead_into_a_jobs_temporary_folder(tmp_path):
    fill(tmp_path, {**SPARK, "beam-temp-part-1f/2e.part": 1, "_temporary/part-0": 0})
    for pattern in ["**/*", "**", "**//part-*", "*/part-*"]:
        ids, (warning,) = read(f"{tmp_path}/{pattern}")
        assert ids == [0, 1] and "_temporary" in warning, pattern
    assert read(tmp_path / "*") == ([0, 1], [])
    assert read(tmp_path / "_temporary/**/day=1/*") == read(tmp_path / "_temp*/p*") == ([0], [])
    with pytest.raises(FileNotFoundError, match="has not finished"):
        read(tmp_path / "**/attempt_1/*/*")


def test_a_bucket_is_sifted_like_a_local_folder(tmp_path):
    fill(tmp_path, {**SPARK, ".spark-staging-1/day=1/part-0": 0, "labels.csv": TEXT})
    bucket = fsspec.filesystem("memory")
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        bucket.pipe(f"/bucket/{path.relative_to(tmp_path)}", path.read_bytes())
    try:
        ids, (foreign, repeats) = read("memory://bucket/**/*")
    finally:
        bucket.rm("/bucket", recursive=True)
    assert ids == [0, 1] and "labels.csv" in foreign and "2 file(s)" in repeats


def test_no_file_comes_twice_through_a_link(tmp_path):
    links = {"latest": "v3", "v3/newest": "b", "v3/up": "..", "v3/self": ".", "extra": "../outer"}
    folder = fill(tmp_path / "d", {"v3/a": 0, "v3/b": 1, "../outer/c": 2, **links})
    ids, (warning,) = read(folder / "**/*")
    assert ids == [2, 0, 1] and f"{folder}/latest/a" in warning
    assert read(folder / "latest")[0] == [0, 1]
    assert read([folder / "latest/a", folder / "v3/a", folder / "v3/a"]) == ([0, 0, 0], [])


def test_equal_shards_that_a_cache_links_to_one_blob_both_count(tmp_path):
    fill(tmp_path, {"blob": 5, "d/part-0": "../blob", "d/part-1": "../blob", "d/last": "part-1"})
    assert read(tmp_path / "d")[0] == [5, 5]


@pytest.mark.parametrize("mixed", [False, True])
def test_a_state_that_counted_repeats_is_refused_with_advice_that_continues_it(tmp_path, mixed):
    fill(tmp_path, {**SPARK, "latest": "day=2"})
    pattern = f"{tmp_path}/**/*"

    def dataset(paths):
        plain = TFRecordDataset(paths, shuffle=True)
        return mix([plain], [1], steps=4) if mixed else plain

    listed = sorted(glob.glob(f"{tmp_path}/**/part-*", recursive=True))
    whole, items = ids_of(dataset(listed)), iter(before := dataset(listed))
    next(items)
    state = before.state_dict()
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="as a list, sorted by path"):
        dataset(pattern).load_state_dict(state)
    (after := dataset(listed)).load_state_dict(state)
    assert (sorted(whole), ids_of(after)) == ([0, 0, 1, 1], whole[1:])


@pytest.mark.parametrize(
    ("names", "pattern", "expected"),
    [
        ("t-00-of-03 t-02-of-03", "", "1 of 3 shards is missing: */t-01-of-03."),
        ("t-0-of-9.gz", "t-*", "8 of 9 shards are missing: */t-1-of-9.gz, *, * and 5 more."),
        ("t-1-of-3 t-3-of-3", "*", "*/t-2-of-3."),
        ("a/t-0-of-2 a/t-1-of-2 b/t-0-of-2", "**", "*/b/t-1-of-2."),
        ("t-0-of-1 t-0-of-2 t-1-of-2", "t-*", "2 sets of shards are mixed, *-of-1, t-0-of-2."),
        ("t-0-of-1 t-0-of-1.gz", "", "2 files seem to be copies of one"),
        ("t-0-of-2 t-1-of-2 t-1-of-2.1", "", "2 files *-1-of-2, t-1-of-2.1."),
        ("t-0-of-1 t-0-of-1(1)", "", "2 files"),
        ("train/part-0 test/part-0", "**/*", "2 splits"),
        ("Split-train/a.gz Split-eval/a.gz", "*/*", "2 splits"),
        ("train-0-of-1.rec val.rec.gz", "", "2 splits"),
        ("test/a test/b", "**", None),
        ("d-0-of-2-512.rec d-1-of-2-488.rec", "", None),
        ("t.rec t-0-of-1.rec", "", "2 files"),
        *((f"t.rec {name}", "*", "2 files") for name in COPIES),
        ("m-train.tfrecord-0-of-1 m-test.tfrecord-0-of-1", "", "2 splits are together, *train"),
        ("1.0.0/m-a.tfrecord-0-of-1 1.0.0/m-b.tfrecord-0-of-1", "*/m-*", "2 splits"),
        ("1.0.0/m-a.tfrecord-0-of-1 2.0.0/m-a.tfrecord-0-of-1", "**", "2 sets"),
        ("train-0.rec train-1.rec valid-0.rec", "", "2 splits"),
        ("train-0.rec valid-0.rec", "{train,valid}-*", None),
        ("part.0 part.1 part.10 t(1).rec t(2).rec a.rec b.rec latest.rec", "", None),
        ("a/t.rec b/t.rec", "**", None),
        ("t-0-of-9 t-1-of-9", "t-[01]-*", None),
        ("t-0-of-9", "t-0-of-9", None),
        ("t-1-of-2 t-2-of-2 v-0-of-1", "", None),
        ("t-0-of-2.gz t-1-of-2", "", None),
        ("t-0-of-2-0a1b2c3d t-1-of-2-4e5f6a7b", "", None),
        ("t-0-of-1.a t-0-of-2.b t-1-of-2.b", "", None),
        ("a/t-0-of-2 b/t-1-of-2", "*/*", None),
        ("a/t-0-of-1 b/t-0-of-2 b/t-1-of-2", "*", None),
    ],
)
def test_missing_shards_copies_and_splits_are_refused(tmp_path, names, pattern, expected):
    names = names.split()
    paths = fill(tmp_path, {name: n for n, name in enumerate(names)}) / pattern
    if expected:
        with pytest.raises((ValueError, FileNotFoundError), match="pass a list") as caught:
            read(paths)
        assert fnmatch.fnmatch(str(caught.value), f"{expected}*")
    else:
        assert sorted(read(paths)[0]) == list(range(len(names)))
    assert read([tmp_path / name for name in names]) == (list(range(len(names))), [])


def test_listed_folders_may_hold_one_set_between_them(tmp_path):
    fill(tmp_path, {"a/t-0-of-2": 0, "b/t-1-of-2": 1})
    assert read([tmp_path / "a", tmp_path / "b"]) == ([0, 1], [])
