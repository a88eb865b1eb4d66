"""A writer loses nobody's records, and leaves no older ones beside its own."""

import os
import re
import stat

import pytest

from tests.support.helpers import ROOT, ids_of, script, torchrun, write
from tf2torch import TFRecordDataset, TFRecordWriter


def ids_in(paths):
    return ids_of(TFRecordDataset(paths, rank=0, world_size=1))


def write_id(path, number, **options):
    with TFRecordWriter(path, **options) as writer:
        writer.write({"id": number})
    return writer.paths


@pytest.mark.parametrize("options", [{}, {"shard_mb": 1}])
def test_what_another_wrote_meanwhile_stays_and_so_do_our_records(tmp_path, options):
    write_id(tmp_path / "a", 0, **options)
    with (
        pytest.raises(FileExistsError) as caught,
        TFRecordWriter(tmp_path / "a", **options) as ours,
    ):
        ours.write({"id": 1})
        write_id(tmp_path / "a", 2, **options)
    assert ids_in(tmp_path) == [2] and ids_in(str(caught.value).split()[-1]) == [1]


def test_a_rank_replaces_its_own_file_but_not_one_that_another_has_closed(tmp_path, monkeypatch):
    write_id(tmp_path / "a", 9)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    write_id(tmp_path / "a", 0), write_id(tmp_path / "a", 1)
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(FileExistsError, match="name of its own"):
        write_id(tmp_path / "a", 2)
    assert write_id(tmp_path / "a", 1) == [str(tmp_path / "a")] and ids_in(tmp_path) == [1]


def test_under_torchrun_the_readme_runs_and_a_late_rank_replaces_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (readme,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    late = """
import os, time, pytest
while os.environ["RANK"] == "1" and not os.path.exists("late"):
    time.sleep(0.01)
writer = tf2torch.TFRecordWriter("late")
writer.write({"id": int(os.environ["RANK"])})
pytest.raises(FileExistsError, writer.close) if os.environ["RANK"] == "1" else writer.close()
"""
    assert torchrun(2, script(tmp_path, readme + late)).stdout.count("torch.int64") == 8
    assert ids_in("late") == [0]


@pytest.mark.parametrize("first", [None, 1])
def test_one_file_and_shards_of_its_name_are_never_left_together(tmp_path, first):
    write_id(tmp_path / "a.rec", 0, shard_mb=first)
    with pytest.raises(FileExistsError, match="Remove the older"):
        TFRecordWriter(tmp_path / "a.rec", shard_mb=None if first else 1)
    assert ids_in(tmp_path) == [0]


@pytest.mark.parametrize("options", [{}, {"shard_mb": 1}])
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(tmp_path, options, mode):
    os.chmod(*write_id(tmp_path / "a", 0, **options), mode)
    assert stat.S_IMODE(os.stat(*write_id(tmp_path / "a", 1, **options)).st_mode) == mode


def test_a_link_is_written_through_and_a_pipe_is_not_replaced(tmp_path):
    (tmp_path / "link").symlink_to(write(tmp_path / "disk/a", [{"id": 0}]))
    write_id(tmp_path / "link", 1)
    assert (tmp_path / "link").is_symlink() and ids_in(tmp_path / "disk") == [1]
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="is a pipe"):
        TFRecordWriter(tmp_path / "pipe")


def test_a_name_may_be_as_long_as_the_disk_allows(tmp_path):
    assert ids_in(write_id(tmp_path / ("\N{OWL}" * 63), 4)) == [4]
