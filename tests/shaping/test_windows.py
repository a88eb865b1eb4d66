import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tests.support.helpers import at_epoch, flat, flip, plain, write
from tests.support.images import encoded, picture
from tf2torch import Fixed, Image, Loader, Raw, SchemaError, TFRecordDataset, VarLen, mix
from tf2torch.shaping.units.windows.frame_cache import FrameCache

LENGTHS = [5, 0, 1, 9, 3, 12, 4]


def episode(n):
    steps = range(100 * n + 1, 100 * n + 1 + LENGTHS[n])
    return {"episode": n, "tags": [n] * n}, {
        "t": list(steps),
        "word": [str(t) for t in steps],
        "some": [[t] * (t % 3) or None for t in steps],
    }


def expected(size, stride, pad):
    for n, length in enumerate(LENGTHS):
        for start in range(0, length if pad else length - size + 1, stride):
            steps = [100 * n + 1 + t if t < length else 0 for t in range(start, start + size)]
            words = [b"%d" % t if t else b"" for t in steps]
            window = {
                "episode": n,
                "some": [[t] * (t % 3) for t in steps],
                "t": steps,
                "tags": [n] * n,
                "word": words,
            }
            yield window | ({"mask": [t > 0 for t in steps]} if pad else {})


def rows(batches):
    return [
        dict(zip(batch, row, strict=True))
        for batch in map(plain, batches)
        for row in zip(*batch.values(), strict=True)
    ]


@pytest.fixture(params=[None, "gzip"])
def folder(tmp_path, request):
    for name, numbers in [("a", range(4)), ("b", range(4, 7))]:
        write(tmp_path / name, map(episode, numbers), request.param)
    return tmp_path


@pytest.mark.parametrize(
    ("size", "stride", "pad"), [(1, 1, False), (3, 1, False), (4, 3, True), (20, 1, False)]
)
def test_windows_are_the_slices_of_each_record(folder, size, stride, pad):
    wanted = list(expected(size, stride, pad))
    single = TFRecordDataset(folder).windows(size, stride=stride, pad=pad)
    assert (plain(list(single)), len(single)) == (wanted, len(wanted))
    assert plain(single.records.__getitems__(range(len(wanted))[::-2])) == wanted[::-2]
    assert (
        rows(
            TFRecordDataset(folder, batch_size=4, shuffle_buffer_mb=0.001).windows(
                size, stride=stride, pad=pad
            )
        )
        == wanted
    )


@pytest.mark.parametrize("shuffle", [True, "global"])
def test_shuffled_windows_come_once_over_ranks_whatever_the_workers(folder, shuffle):
    ranks = [
        TFRecordDataset(
            folder, batch_size=4, shuffle=shuffle, shuffle_buffer_mb=0.003, rank=r, world_size=2
        ).windows(3, pad=True)
        for r in range(2)
    ]
    found = [rows(rank) for rank in ranks]
    assert sorted(flat(found), key=lambda window: window["t"]) == list(expected(3, 1, True))
    assert rows(Loader(at_epoch(ranks[0]), num_workers=2)) == found[0]
    assert rows(DataLoader(at_epoch(ranks[1]), batch_size=None, num_workers=2)) == found[1]


def test_windows_can_be_mixed_and_transformed(folder):
    sources = [
        TFRecordDataset(
            folder / name, batch_size=6, transform=lambda b: {"t": b["t"][:, 0]}
        ).windows(2)
        for name in "ab"
    ]
    sources[1] = TFRecordDataset(
        folder / "b", sources[0].features, batch_size=6, transform=lambda b: {"t": -b["t"][:, 0]}
    ).windows(2)
    for batch in mix(sources, [1, 1], steps=4):
        assert (
            sorted(-1 if t < -400 else int(0 < t < 400) for t in batch["t"].tolist())
            == [-1] * 3 + [1] * 3
        )


def test_only_the_frames_used_are_decoded_and_batches_mix_episodes(tmp_path, decoded):
    frames = [encoded(picture(4, 6).point(lambda _, t=t: t + 1)) for t in range(20)]
    path = write(tmp_path / "data", [{"n": n, "frame": frames} for n in range(16)])
    dataset = TFRecordDataset(
        path, {"n": Fixed(int), "frame": VarLen(Image())}, batch_size=16, shuffle=True
    )
    batches = list(dataset.windows(2, stride=19, pad=True, keys=["frame"]))
    assert (batches[0]["frame"].shape, len(decoded)) == ((16, 2, 3, 4, 6), 16 * 3)
    assert {
        tuple(window) for batch in batches for window in batch["frame"][:, :, 0, 0, 0].tolist()
    } == {(1, 2), (20, 0)}
    assert len(set(batches[0]["n"].tolist())) > 8


@pytest.fixture
def film(tmp_path):
    """Every frame is plain, of a shade that tells its episode and step. One is broken."""
    shades = np.arange(240).reshape(12, 20).tolist()
    frames = [[encoded(picture(16, 16).point(lambda _, s=s: s)) for s in row] for row in shades]
    frames[5][7] = frames[5][7][:-30]
    return write(
        tmp_path / "film", ({"shade": s, "frame": f} for s, f in zip(shades, frames, strict=True))
    )


def frames_of(path, spec, **options):
    features = {"shade": VarLen(torch.uint8), "frame": VarLen(spec)}
    dataset = TFRecordDataset(path, features, batch_size=5, on_error="skip", **options)
    return dataset.windows(4, keys=features)


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("spec", [Image(), Image(8, "center", "L"), Image(8, "random")], ids=repr)
@pytest.mark.parametrize("buffer", [0.01, 0.1, 10])
def test_shared_frames_are_right_whatever_the_user_does_to_a_batch(film, spec, buffer):
    seen = []
    for batch in frames_of(film, spec, shuffle=True, shuffle_buffer_mb=buffer, threads=3):
        assert (batch["frame"] == batch["shade"][..., None, None, None]).all()
        batch["frame"].zero_()
        seen += batch["shade"][:, 0].tolist()
    assert sorted(seen) == [s for s in range(240) if s % 20 < 17 and not 104 <= s <= 107]


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_frame_is_decoded_once_for_all_its_windows_if_there_is_room(film, decoded, shuffle):
    list(frames_of(film, Image(), shuffle=shuffle, threads=1))
    assert len(decoded) == 239


def test_the_frames_kept_are_those_needed_soonest_within_the_budget():
    cache = FrameCache(np.add.outer([2, 3, 0, 1], range(3)), np.arange(4), budget=350)
    steps, names = np.array([2, 3, 4]), [b"2", b"3", b"4"]
    assert cache.recall(np.array([0]), steps, names) == names
    cache.offer({step: np.full(100, step, np.uint8) for step in (2, 3, 4)})
    assert plain(cache.recall(np.array([1]), steps, names)) == [b"2", [3] * 100, [4] * 100]


def test_raw_trajectories_are_cut_along_their_first_dimension(tmp_path):
    fields = [np.arange(3 * nodes * 2, dtype=np.float32).reshape(3, nodes, 2) for nodes in (2, 4)]
    path = write(tmp_path / "data", [{"v": field.tobytes(), "t": [7, 8, 9]} for field in fields])
    features = {"v": Raw(torch.float32, (3, -1, 2)), "t": Fixed(int, (3,))}
    (batch,) = TFRecordDataset(path, features, batch_size=9).windows(2, keys=["v", "t"])
    assert plain(batch) == {
        "v": [f[t : t + 2].tolist() for f in fields for t in (0, 1)],
        "t": [[7, 8], [8, 9]] * 2,
    }


def test_steps_are_counted_once_and_damaged_records_can_be_skipped(tmp_path, monkeypatch):
    path = write(tmp_path / "data", map(episode, range(7)))
    flip(path, 30)
    with pytest.warns(UserWarning, match="Skipped 1"):
        assert (
            plain(list(TFRecordDataset(path, on_error="skip").windows(3)))
            == list(expected(3, 1, False))[3:]
        )
    monkeypatch.delattr("tf2torch.engine.parser.Parser.start_assembling")
    assert len(TFRecordDataset(path, on_error="skip").windows(4)) == 6 + 9 + 1


def test_keys_that_cannot_be_steps_are_explained(tmp_path):
    dataset = TFRecordDataset(
        write(
            tmp_path / "data",
            [{"a": [1, 2], "b": [1, 2], "n": 1}, {"a": [1, 2, 3], "b": [1], "n": 2}],
        )
    )
    with pytest.raises(SchemaError, match=r"record 1 .*'b' has 1 steps, but 'a' has 3"):
        len(dataset.windows(2, keys=["a", "b"]))
    for keys, message in [(None, "keys="), (["aa"], "Did you mean 'a'"), (["n"], "no steps")]:
        with pytest.raises(ValueError, match=message):
            dataset.windows(2, keys=keys)
