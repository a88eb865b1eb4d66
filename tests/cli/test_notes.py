"""What `inspect` points out about data that is not what it seems."""

import base64
import json
import random
import re
import shlex
import sys

import fsspec
import numpy as np
import pytest

from tests.support.command import report_of
from tests.support.helpers import example, ints, plain, write, write_raw
from tests.support.images import encoded, picture
from tests.support.protos import RANKING
from tests.support.tfds_folders import ID, describe

NOISE = random.Random(0).randbytes(301)


def tfds(folder, features=None):
    folder.mkdir(parents=True, exist_ok=True)
    describe(folder, features or {"id": ID}, {"train": [1], "val": [1]})
    for split in ("train", "val"):
        write(folder / f"d-{split}.tfrecord-00000-of-00001", [{"id": 0}])
    return folder


def follow(command, output):
    """Runs the command that the output advises."""
    return command(*shlex.split(re.search(r"^  tf2torch (.*)", output, re.MULTILINE)[1]))[1]


def test_a_folder_without_data_names_its_subfolders_and_the_advice_works(command, tmp_path):
    top = tmp_path / "data[1]"
    write(top / "_temporary/part-0", [{"id": 0}])
    write(top / "plain/part-0", [{"id": 0}])
    code, output = command("inspect", top)
    assert code == 2 and f"subfolders ({top}/plain)" in output and "from_tfds" in output
    assert report_of(command, "inspect", output.split("'")[1])[1]["records"] == 1


def test_shards_of_a_tfds_dataset_lead_to_its_folder(command, tmp_path):
    folder = tfds(tmp_path / "my data/1.0.0")
    for paths in ([tmp_path / "**/*"], [*folder.glob("d-val*")], [*folder.glob("d-*")]):
        output = follow(command, command("inspect", *paths)[1])
        assert "from_tfds(" in output and "Shards of" not in output
    stray = write(folder / "stray", [{"id": 0}])
    assert "TFDS" not in command("inspect", stray)[1]
    for text in ('{"builder_name": "of another library"}', "{"):
        (folder / "dataset_info.json").write_text(text)
        code, report = report_of(command, "inspect", folder / "d-*")
        assert (code, report["shards_of_tfds"]) == (0, [])


def test_remote_shards_lead_to_their_folder_too(command, tmp_path):
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/d"
    for path in tfds(tmp_path).iterdir():
        memory.pipe(f"{url}/{path.name}", path.read_bytes())
    try:
        assert "from_tfds(" in follow(command, command("inspect", f"{url}/d-*")[1])
    finally:
        memory.rm(url, recursive=True)


@pytest.mark.parametrize("payload", [b"\xff\xff", RANKING, b"\x18\x01"], ids=range(3))
def test_files_without_examples_are_counted_and_named(command, tmp_path, payload):
    other = write_raw(tmp_path / "b", [payload])
    assert "The records are not Examples" in command("inspect", tmp_path)[1]
    for name in "ac":
        write(tmp_path / name, [{"id": 0}])
    output = command("inspect", tmp_path)[1]
    assert f"1 of the 3 sampled files holds no Examples: {other}\n" in output
    assert "The records are not" not in output and "'id'" in follow(command, output)


def test_a_stray_record_among_examples_is_named(command, tmp_path):
    path = write_raw(tmp_path / "a", [example(id=ints(0)), b"\xff\xff"])
    assert f"such as record 1 of {path}" in command("inspect", path)[1]


@pytest.mark.parametrize(
    ("first", "second", "differ"),
    [
        ([{"id": 0, "a": 0, "b": 0}], [{"id": 0, "c": 0}], True),
        ([{"x": 0, "label": 0}] * 20, [{"x": 0}] * 20, True),
        ([{"x": 0}] * 20 + [{"x": 0, "rare": 0}], [{"x": 0}] * 20, False),
        ([{"x": 0, "left": 0, "top": 0, "class": 0}], [{"x": 0}], False),
        ([{"a": 0}, {"b": 0}], [{"b": 0}], False),
    ],
)
def test_only_clearly_different_sets_of_features_are_pointed_out(
    command, tmp_path, first, second, differ
):
    paths = write(tmp_path / "a", first), write(tmp_path / "b", second)
    output = command("inspect", tmp_path)[1]
    assert ("different sets of features" in output) == differ
    assert [f"  {path}: " in output for path in paths] == [differ] * 2


def test_a_rate_is_not_rounded_to_all_or_none(command, tmp_path):
    output = command("inspect", write(tmp_path / "a", [{"a": 0}] * 2500 + [{"b": 0}]))[1]
    assert re.findall(r"missing in (\S+%)", output) == ["<0.1%", ">99.9%"]


def test_base64_is_told_from_other_long_text_and_keeps_its_spec(command, tmp_path):
    cases = {
        "padded": (base64.b64encode(NOISE), "standard"),
        "lines": (base64.encodebytes(NOISE), "standard"),
        "web": (base64.urlsafe_b64encode(NOISE).rstrip(b"="), "URL-safe"),
        "short": (base64.b64encode(NOISE[:12]), None),
        "hex": (NOISE.hex(), None),
        "dna": ("GATTACA" * 40, None),
        "path": ("/data/Train/images2" * 8, None),
        "prose": ("It Is A Long Text " * 20, None),
    }
    path = write(tmp_path / "a", [{key: value for key, (value, _) in cases.items()}])
    report = json.loads(command("inspect", path, "--json")[1])
    for key, (_, alphabet) in cases.items():
        feature = report["features"][key]
        assert (feature.get("base64"), feature["content"]) == (alphabet, ["text"]), key
        assert f"'{key}': tf2torch.Fixed(str)," in report["code"]
    assert command("inspect", path)[1].count("long values look like") == 3


def test_the_default_offered_for_a_missing_value_works_when_pasted(command, tmp_path):
    long = "n" * 60
    full = {"i": 3, "f": 0.5, "text": "a", "pair": [1, 2], long: 4, "blob": b"\xff", "list": [1]}
    records = [full | {"void": 1}, full | {"blob": b"\xff\xff", "list": [1, 2], "void": None}, {}]
    path = write_raw(tmp_path / "b", [example(empty=ints(1)), example(empty=ints()), example()])
    assert "# or" not in report_of(command, "inspect", path)[1]["code"]
    code = report_of(command, "inspect", write(tmp_path / "a", records))[1]["code"]
    pasted = re.sub(r"tf2torch\.VarLen\([^()]*\),  # or (.*)", r"\1,", code)
    exec(pasted.replace("shuffle=True", "shuffle=False"), found := {})
    last = {key: plain(rows)[2] for key, rows in found["batch"].items() if key != "list"}
    assert last == {"i": 0, "f": 0.0, "text": "", "pair": [0, 0], long: 0, "blob": b"", "void": 0}
    assert pasted.count("VarLen") == 1


def test_a_missing_image_extra_is_named_only_if_the_code_needs_it(command, tmp_path, monkeypatch):
    images = write(tmp_path / "a", [{"image": encoded(picture())}])
    declared = tfds(tmp_path / "b", {"image": {"pythonClassName": "Image", "image": {}}})
    paths = [images, declared, write(tmp_path / "c", [{"id": 0}]), tfds(tmp_path / "d")]

    def advised():
        return ["pip install 'tf2torch[image]'" in command("inspect", p)[1] for p in paths]

    assert advised() == [False] * 4
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    assert advised() == [True, True, False, False]


@pytest.mark.parametrize(
    ("names", "read"),
    [
        ("t-00-of-12 t-01-of-12 t-02-of-12 t-07-of-12", 4),
        ("a.rec a.rec.bak b.rec", 2),
        ("train-0 train-1 test-0", 2),
    ],
)
def test_the_printed_code_runs_where_a_dataset_would_refuse_the_path(
    command, tmp_path, names, read
):
    for name in names.split():
        write(
            tmp_path / "a[1]" / name, [{"some/very/long/name/for/an/integer/feature": 1, "s": "x"}]
        )
    for paths in (tmp_path / "a[1]", tmp_path / "a[1]/*"):
        exec(report_of(command, "inspect", paths)[1]["code"], found := {})
        assert len(found["batch"]["s"]) == read


def test_the_printed_code_takes_sizes_from_a_vector_and_survives_no_records(command, tmp_path):
    write(tmp_path / "a", [{"pixels": np.random.default_rng(0).bytes(60), "shape": [3, 4, 5]}] * 2)
    exec(report_of(command, "inspect", tmp_path / "a")[1]["code"], found := {})
    assert found["batch"]["pixels"].shape == (2, 3, 4, 5)
    exec(report_of(command, "inspect", write(tmp_path / "b", []))[1]["code"], found := {})
    assert len(found["dataset"]) == 0


def test_the_printed_code_is_for_the_files_that_it_names(command, tmp_path):
    for name, value in [("s/train-0", 1), ("s/test-0", "text"), ("t/a", 1), ("t/b", 0.5)]:
        write(tmp_path / name, [{"x": value}])
    exec(report_of(command, "inspect", tmp_path / "s")[1]["code"], found := {})
    assert found["batch"]["x"].tolist() == [1]
    for paths in ([tmp_path / "t"], sorted(tmp_path.glob("s/*"))):
        exec(report_of(command, "inspect", *paths)[1]["code"], found := {})
        assert len(found["batch"]) == 2


def test_salvage_overwrites_nothing_at_home(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    kept, other = write(tmp_path / "kept", [b"kept"]).read_bytes(), write(tmp_path / "d/kept", [])
    for target in ("~/kept", "~", f"file://{tmp_path}/kept"):
        assert command("verify", other, f"--salvage={target}")[0] == 2
    assert (tmp_path / "kept").read_bytes() == kept
