import base64
import json
import os
import sys

import PIL.Image
import pytest
import torch

from tests.support.helpers import (
    PUBLIC,
    flip,
    ids_of,
    needs_public_data,
    numbered,
    plain,
    run,
    write,
)
from tests.support.images import encoded, picture
from tf2torch import TFRecordDataset

HOSTILE = "a'\"\n\x1b[31m[bold]\\ \u202e"


@pytest.fixture
def table(tmp_path, tf):
    tensor = tf.io.serialize_tensor(tf.ones([2, 3], tf.int32)).numpy()
    records = [
        (
            {
                "n": i,
                "f": [0.1, float("nan")],
                "rare": [7] * i or None,
                "image": encoded(picture(), "JPEG"),
                "tensor": tensor,
                HOSTILE: HOSTILE,
                "blob": b"\xff\0",
            },
            {"t": [1.0] * (i + 1)},
        )
        for i in range(4)
    ]
    return write(tmp_path / "it's data", records, "gzip")


def test_inspect_describes_the_features_and_its_code_reads_them(command, table):
    code, output = command("inspect", table, "--json")
    report = json.loads(output)
    assert (code, report["records"], report["compression"], report["payload"]) == (
        0,
        4,
        {"gzip": 1},
        "SequenceExample",
    )
    features = report["features"]
    assert features["rare"] == {
        "type": "int64",
        "length": [0, 3],
        "steps": None,
        "missing_rate": 0.25,
        "range": [7, 7],
        "content": [],
    }
    assert (features["f"]["range"], features["t"]["steps"]) == ([0.1, 0.1], [1, 4])
    assert [features[key]["content"] for key in ("image", "tensor", HOSTILE, "blob")] == [
        ["JPEG"],
        ["serialized tensor of int32"],
        ["text"],
        ["binary"],
    ]
    assert report["code"].strip() in command("inspect", table)[1]
    exec(report["code"], found := {})
    batch = found["batch"]
    assert (batch["image"].shape, batch["tensor"].dtype, batch[HOSTILE]) == (
        (4, 3, 40, 60),
        torch.int32,
        [HOSTILE] * 4,
    )


@needs_public_data
def test_inspects_code_runs_on_every_public_file_and_folder(command):
    entries = json.loads((PUBLIC / "corpus/manifest.json").read_text())
    paths = [PUBLIC / "corpus" / e["file"] for e in entries if e.get("records")]
    for path in [*paths, *(PUBLIC / "tfds").iterdir()]:
        report = json.loads(command("inspect", path, "--json")[1])
        exec(report["code"], found := {})
        assert len(found["batch"]) and ("from_tfds" in report["code"]) == path.is_dir(), path


@pytest.mark.parametrize("name", ["inspect", "head"])
def test_text_from_records_has_no_effect_on_the_terminal(command, table, name):
    output = command(name, table)[1]
    assert ("\x1b" in output, "\u202e" in output, "[bold]" in output) == (False, False, True)


def test_head_prints_json_lines_and_draws_a_sheet(command, table, tmp_path):
    code, output = command("head", table, "-n", 2, "--json", "--images", tmp_path / "sheet.png")
    first, second = map(json.loads, output.splitlines())
    assert (code, first["rare"], second["rare"], second["f"], second["t"]) == (
        0,
        None,
        [7],
        [0.1, "nan"],
        [[1.0], [1.0]],
    )
    assert base64.b64decode(first["blob"][0]["base64"]) == b"\xff\0"
    sheet = PIL.Image.open(tmp_path / "sheet.png")
    assert (sheet.width, sheet.getpixel((240, 60)) != (255, 255, 255)) == (320, True)


@pytest.mark.parametrize("out", ["good", "good/"])
def test_verify_lists_all_damage_and_salvages_the_rest(command, tmp_path, out):
    data = numbered(tmp_path / "data", [10, 10], start=1)
    assert command("verify", data)[0] == 0
    size = (data / "part-00000").stat().st_size // 10
    flip(data / "part-00000", 2 * size + 20)
    flip(data / "part-00000", 5 * size + 3)
    os.truncate(data / "part-00001", 9 * size + 5)
    before = [path.read_bytes() for path in sorted(data.iterdir())]
    code, output = command("verify", data, "--json", "--salvage", f"{tmp_path}/{out}")
    report = json.loads(output)
    assert (code, report["good_records"], [d["offset"] for d in report["damage"]]) == (
        1,
        17,
        [2 * size, 5 * size, 9 * size],
    )
    assert ids_of(TFRecordDataset(tmp_path / "good")) == [
        i for i in range(1, 20) if i not in (3, 6)
    ]
    for target in (data, data / "part-00000"):
        assert command("verify", data, "--salvage", target)[0] == 2
    assert [path.read_bytes() for path in sorted(data.iterdir())] == before


def test_index_writes_the_dali_format_too(command, tmp_path):
    write(tmp_path / "data", [b"a", b"bcd"])
    code, output = command("index", tmp_path, "--dali", "--json")
    assert (code, json.loads(output)["records"], (tmp_path / "data.idx").read_text()) == (
        0,
        2,
        "0 17\n17 19\n",
    )
    assert plain(list(TFRecordDataset(tmp_path, bytes))) == [b"a", b"bcd"]


def test_bench_measures_each_stage(command, table):
    code, output = command("bench", table, "--seconds", 0.05, "--image-size", 8, "--json")
    stages = json.loads(output)["stages"]
    assert [stage["stage"] for stage in stages] == [
        "read",
        "inflate and check",
        "parse",
        "decode images",
        "Loader, to the device",
    ]
    assert code == 0 < min(stage["records_per_second"] for stage in stages)


def test_doctor_finds_problems_and_gives_their_fixes(tmp_path):
    from tests.support.helpers import ROOT

    run("sh", ROOT / "tests/fake_cuda/build_driver.sh", tmp_path)
    env = {"LD_LIBRARY_PATH": str(tmp_path), "TF2TORCH_CACHE": "/dev/null/cache"}
    done = run(
        "sh",
        "-c",
        f"ulimit -n 256; {sys.executable} -m tf2torch doctor --json",
        env=env,
        check=False,
    )
    fixes = {finding["check"]: finding["fix"] for finding in json.loads(done.stdout)["findings"]}
    assert (done.returncode, fixes["torch"]) == (1, None)
    assert (
        "configure_tensorflow" in fixes["TensorFlow"]
        and "ulimit" in fixes["open-file limit"]
        and "TF2TORCH_CACHE" in fixes["cache"]
    )


def test_doctor_says_whether_libjpeg_turbo_is_in_use(command, monkeypatch):
    from tf2torch.cli import doctor
    from tf2torch.schema.image import jpeg

    def found():
        findings = json.loads(command("doctor", "--json")[1])["findings"]
        return next(each["found"] for each in findings if each["check"] == "libjpeg-turbo")

    monkeypatch.setattr(doctor, "_probe", lambda module: None)  # each takes seconds
    assert (found() == "in use") == jpeg.IS_AVAILABLE
    monkeypatch.setattr(jpeg, "IS_AVAILABLE", False)
    assert found().startswith("not in use")


@pytest.mark.parametrize("name", ["inspect", "head", "verify", "index", "bench"])
def test_a_mistake_gets_a_message_and_an_exit_code(command, tmp_path, name):
    (tmp_path / "table.csv").write_text("age,income\n31,low\n")
    assert command(name, tmp_path / "absent-*") == (
        2,
        f"error: No file matches {tmp_path}/absent-*\n",
    )
    code, output = command(name, tmp_path / "table.csv")
    assert (code, "no TFRecord file" in output) == (1, True)


def test_the_command_starts_without_torch_or_tensorflow(tmp_path):
    numbered(tmp_path, [3])
    for name in ("inspect", "head", "verify", "index"):
        imports = run(
            sys.executable, "-X", "importtime", "-m", "tf2torch", name, tmp_path
        ).stderr.split()
        assert "typer" in imports and not {"torch", "tensorflow"} & set(imports)
