"""Nothing in the cache folder outlives its cause."""

import os
import shutil

import pytest

from tests.support.helpers import example, frames, ids_of, ints, numbered, rewrite, write_raw
from tf2torch import CorruptRecordError, TFRecordDataset
from tf2torch.formats.tfrecord.index import indexer as index
from tf2torch.storage.cache import wait_until_settled
from tf2torch.storage.data_file import DataFile


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_restored_file_is_read_whole(tmp_path, compression, on_error):
    path = numbered(tmp_path, [300], compression, padding=20) / "part-00000"
    good = path.read_bytes()
    rewrite(path, good[:1000] + bytes(1000) + good[2000:])
    with pytest.warns(UserWarning, match="Skipped"):
        assert len(TFRecordDataset(path, bytes, on_error="skip")) < 300
    rewrite(path, good)
    assert ids_of(TFRecordDataset(path, on_error=on_error)) == list(range(300))


def test_a_rewritten_file_is_indexed_and_measured_again(tmp_path):
    def records(*rows):
        return [example(id=ints(row[0]), tokens=ints(*row)) for row in [*rows, [9] * 40]]

    path = write_raw(tmp_path / "data", records([1, 2, 3], [4]))
    for rows in [[[1, 2, 3], [4]], [[5], [6, 7, 8]], [[1, 1], [2, 2]]] * 3:
        rewrite(path, frames(records(*rows)))
        dataset = TFRecordDataset(path, batch_size=3)
        even = dataset.filter(lambda batch: batch["id"] % 2 == 0, keys="id")
        assert ids_of(even) == [row[0] for row in rows if row[0] % 2 == 0]
        (packed,) = dataset.pack("tokens", 44)
        assert packed["tokens"][0, :4].tolist() == rows[0] + rows[1]


def test_a_chmod_or_a_new_hard_link_does_not_end_a_run(tmp_path):
    folder = numbered(tmp_path / "data", [3], "gzip")
    dataset = TFRecordDataset(folder)
    os.chmod(folder / "part-00000", 0o444)
    os.link(folder / "part-00000", tmp_path / "snapshot")
    assert ids_of(dataset) == [0, 1, 2]


def test_a_copy_with_its_times_is_still_scanned_only_once(tmp_path, monkeypatch):
    copy = shutil.copytree(numbered(tmp_path / "data", [3]), tmp_path / "copy")
    assert len(TFRecordDataset(copy)) == 3
    monkeypatch.delattr(index, "scan_file")
    assert ids_of(TFRecordDataset(copy)) == [0, 1, 2]


@pytest.mark.parametrize("mend", [os.unlink, lambda path: path.write_text("words")])
@pytest.mark.filterwarnings("ignore:Ignoring the index")
def test_a_wrong_text_index_is_forgotten_once_it_is_gone(tmp_path, mend):
    write_raw(tmp_path / "data", [b"a"] * 8)
    (tmp_path / "data.idx").write_text("0 17\n17 34\n51 17\n68 17\n85 17\n102 17\n119 17\n")
    with pytest.raises(CorruptRecordError, match="not where the index says"):
        list(TFRecordDataset(tmp_path, bytes))
    mend(tmp_path / "data.idx")
    assert list(TFRecordDataset(tmp_path, bytes)) == [b"a"] * 8


def test_damage_that_a_failing_disk_showed_is_not_raised_from_the_cache(tmp_path, monkeypatch):
    folder = numbered(tmp_path, [10])
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="Skipped"):
        data = (folder / "part-00000").read_bytes()
        patch.setattr(index.Storage, "portions", lambda *_: (x for x in [bytes(20) + data[20:]]))
        assert len(TFRecordDataset(folder, bytes, on_error="skip")) == 9
    assert len(TFRecordDataset(folder, bytes)) == 10


def test_a_file_is_not_read_for_the_cache_until_its_clock_has_moved_on(monkeypatch):
    """As on a file system that keeps whole seconds."""
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    monkeypatch.setattr("time.time_ns", lambda: 100_250_000_000)
    for second in (100, 98, 500):
        wait_until_settled(DataFile("data", 1, "0", (second * 10**9, 7)))
    assert waits == [pytest.approx(0.76, abs=0.011)]
