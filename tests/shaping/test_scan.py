"""Lengths stored beside the data, a scan that ranks share, and its progress."""

import contextlib
import io
import re
import shutil
import sys
import time
import zipfile

import pytest
import torch

from tests.support.helpers import flip, plain, run, write
from tests.support.server import Server
from tf2torch import CorruptRecordError, FeatureList, Fixed, Raw, TFRecordDataset, VarLen
from tf2torch.cli.main import app
from tf2torch.formats import lengths_file as lengths
from tf2torch.runtime import meter

FEATURES = {"pairs": VarLen(Fixed(int, (2,))), "listed": FeatureList(int), "n": Fixed(int)}


def episodes(sizes):
    return [({"pairs": [n, n] * n, "n": n}, {"listed": [n] * n}) for n in sizes]


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexed")
    write(folder / "a", episodes([3, 1, 4]))
    write(folder / "b", episodes([2, 5]), "gzip")
    env = {"TF2TORCH_CACHE": str(tmp_path_factory.mktemp("other machine"))}
    for key in ("pairs", "listed"):
        done = run(sys.executable, "-m", "tf2torch", "index", folder, "--lengths", key, env=env)
    assert lengths.NAME in done.stdout
    return folder


@pytest.fixture
def folder(indexed, tmp_path):
    return shutil.copytree(indexed, tmp_path / "copy", copy_function=shutil.copy)


def shapes(paths):
    dataset = TFRecordDataset(paths, FEATURES).subset([0, 2, 3, 4])
    return [dataset.windows(2), dataset.pack("pairs", 4), dataset.bucket(["pairs", "listed"], 8)]


def test_stored_lengths_spare_a_remote_scan_and_give_the_same_epoch(folder, monkeypatch):
    with Server(folder) as server:
        with monkeypatch.context() as patch:
            patch.delattr("tf2torch.engine.parser.Parser.start_assembling")
            remote = shapes([f"{server.url}/a", f"{server.url}/b"])
            assert [len(each) for each in remote] == [10, 4, 3]
        stored = [(plain(list(each)), each.state_dict()) for each in remote]
    (folder / lengths.NAME).unlink()
    assert stored == [(plain(list(each)), each.state_dict()) for each in shapes(folder)]


def test_stale_lengths_are_ignored_or_caught_as_the_record_is_read(folder):
    write(folder / "b", episodes([5, 5, 5]), "gzip")
    assert len(TFRecordDataset(folder, FEATURES).windows(1)) == 23
    write(folder / "a", episodes([1, 3, 4]))  # of the same size, and with the same end
    for each in shapes([folder / "a", folder / "b"]):
        with pytest.raises(CorruptRecordError, match=r"record 0 .*1 steps, but 3 were measured"):
            (folder / "tf2torch.index").unlink(missing_ok=True)
            list(each)
    run(sys.executable, "-m", "tf2torch", "index", folder, "--lengths=pairs", "--lengths=listed")
    assert [len(list(each)) for each in shapes(folder)] == [11, 4, 3]


def test_damaged_or_newer_lengths_are_ignored_with_a_warning(folder):
    flip(folder / lengths.NAME, 35)
    with pytest.warns(UserWarning, match="Ignoring the lengths"):
        assert len(shapes(folder)[1]) == 4
    with zipfile.ZipFile(folder / lengths.NAME, "w") as archive:
        archive.writestr("table.json", '{"version": 2}')
    with pytest.warns(UserWarning, match="its version is 2"):
        assert len(shapes(folder)[1]) == 4


def test_lengths_of_version_1_stay_readable(folder):
    stamp, size = "another machine's", (folder / "a").stat().st_size
    tail = lengths.read(str(folder / lengths.NAME), lengths.Storage())["a"].tail
    entry = f'"size": {size}, "stamp": "{stamp}", "tail": {tail}, "by_key": {{"pairs": "0.0"}}'
    with zipfile.ZipFile(folder / lengths.NAME, "w") as archive:
        archive.writestr("table.json", f'{{"version": 1, "files": {{"a": {{{entry}}}}}}}')
        archive.writestr("0.0", torch.tensor([20, 40, 60], dtype=torch.int32).numpy().tobytes())
    assert len(TFRecordDataset(folder / "a", FEATURES).pack("pairs", 1)) == 60


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("screen", "setting", "is_shown"),
    [
        (Terminal, None, True),
        (io.StringIO, "notebook", True),
        (io.StringIO, None, False),
        (Terminal, "rank", False),
    ],
)
def test_a_long_scan_shows_progress_to_a_person_on_one_rank(
    tmp_path, monkeypatch, screen, setting, is_shown
):
    path = write(tmp_path / "data", episodes([1, 2]))
    if setting == "rank":
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", "1")
    if setting == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with contextlib.redirect_stderr(screen()) as quick:
        len(TFRecordDataset(write(tmp_path / "small", episodes([1])), FEATURES).windows(1))
    monkeypatch.setattr(meter, "_QUIET_SECONDS", 0.0)
    dataset = TFRecordDataset(path, FEATURES)
    store = sys.modules["tf2torch.storage.cache"].store
    for module in ("formats.tfrecord.index.indexer", "storage.cache"):
        monkeypatch.setattr(f"tf2torch.{module}.store", lambda *x: time.sleep(0.2) or store(*x))
    with contextlib.redirect_stderr(screen()) as slow:
        len(
            dataset.filter(
                lambda b: time.sleep(0.2) or b["pairs"].lengths > 0, keys="pairs"
            ).windows(1)
        )
    ends = re.findall(r"\rtf2torch: (\w+): 100%, \d+ s *\n", slow.getvalue())
    assert (quick.getvalue(), ends) == ("", ["indexing", "measuring", "measuring"] * is_shown)
    assert is_shown or not slow.getvalue()


def test_stored_lengths_serve_raw_arrays_too(tmp_path, monkeypatch):
    write(tmp_path / "a", [{"x": bytes(range(4 * n))} for n in (3, 1, 4)])
    app(["index", str(tmp_path), "--lengths", "x"], standalone_mode=False)
    monkeypatch.setattr("tf2torch.shaping.measure.scan", None)
    packs = TFRecordDataset(tmp_path, {"x": Raw(torch.uint16, (-1, 2))}).pack("x", 4)
    assert [row["position_ids"].tolist() for row in packs] == [[0, 1, 2, 0], [0, 1, 2, 3]]
