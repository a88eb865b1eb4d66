"""Patterns mean what they do in the shell and in TensorFlow, and messages show no credential."""

import pathlib
import subprocess

import fsspec
import pytest
from hypothesis import given, strategies as st

from tests.support.helpers import ids_of, write
from tf2torch import TFRecordDataset, TFRecordWriter, from_tfds
from tf2torch.discovery.patterns import expand_braces, in_braces

NAMES = [*(f"d/p-{n:03}" for n in range(12)), "e/p-000", "run[1]/p-0", "run1/p-0", "{a,b}/p-0"]


@pytest.fixture(params=["disk", "memory"])
def root(request, tmp_path):
    for number, name in enumerate(NAMES):
        data = write(tmp_path / name, [{"id": number}]).read_bytes()
        fsspec.filesystem("memory").pipe_file(f"/{tmp_path.name}/{name}", data)
    return tmp_path if request.param == "disk" else f"memory://{tmp_path.name}"


@pytest.mark.parametrize(
    "pattern",
    [
        "d/p-00[^0]",
        "d/p-00[!1-8]",
        "{e,d}/p-000",
        "d/p-{008..011}",
        "d/p-{003..001}",
        "{d/p-01{0,1},e/*}",
        r"run\[1]/*",
    ],
)
def test_a_pattern_gives_what_the_shell_does(root, tmp_path, pattern):
    command = ["bash", "-c", f"echo {pattern}"]
    shell = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ids_of(TFRecordDataset(f"{root}/{pattern}")) == list(
        map(NAMES.index, shell.stdout.split())
    )


@pytest.mark.parametrize("folder", ["run[1]", "{a,b}"])
def test_a_real_folder_means_itself(root, folder):
    for name in ("p-*", "p-0", "p-{0..0}", ""):
        assert ids_of(TFRecordDataset(f"{root}/{folder}/{name}")) == [NAMES.index(f"{folder}/p-0")]


def test_each_choice_in_braces_must_exist_and_a_comma_is_explained(root):
    for pattern, said in [("d/p-{010..012}", "p-012"), ("{d,f}/*", "f/"), ("d/p-000,e", "comma")]:
        with pytest.raises(FileNotFoundError, match=said):
            TFRecordDataset(f"{root}/{pattern}")


def test_a_url_that_went_through_pathlib_is_still_one(root):
    assert ids_of(TFRecordDataset(pathlib.Path(root) / "e")) == [12]


@given(
    st.lists(st.from_regex(r"[ab]/t-0?[0-9]{1,2}(-of-9)?", fullmatch=True), unique=True).map(sorted)
)
def test_names_in_braces_expand_to_themselves(names):
    assert [name for short in in_braces(names) for name in expand_braces(short)] == names


@pytest.mark.parametrize(
    "url",
    [
        "simplecache::https://me:HIDDEN@127.0.0.1:9/a?sig=HIDDEN",
        "zip://a::s3://bucket/a?X-Amz-Signature=HIDDEN",
        "https://me:HIDDEN/HIDDEN@127.0.0.1:9/a",
        "https://me:A[HIDDEN]@127.0.0.1:9/a",
        "http://127.0.0.1:9/a#token=HIDDEN",
        "https://me:HIDDEN#HIDDEN@127.0.0.1:9/a",
        "http://me:HIDDEN@HIDDEN@127.0.0.1:9/a,b",
        " http://HIDDEN@127.0.0.1:9/a?token=HIDDEN\n",
        pathlib.Path("http://me:HIDDEN@127.0.0.1:9/a?token=HIDDEN"),
    ],
)
def test_no_message_shows_a_credential(url, monkeypatch):
    monkeypatch.setattr("tf2torch.storage.remote.retry.FIRST_PAUSE", 0.001)
    for use in (TFRecordDataset, TFRecordWriter, lambda url: from_tfds(url, "train")):
        with pytest.raises((OSError, ValueError)) as caught:
            use(url)
        assert "HIDDEN" not in f"{caught.value} {caught.value.__cause__}"
