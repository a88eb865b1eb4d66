"""Windows with offsets for each key, and mixtures of different schemas."""

import numpy as np
import pytest
import torch

from tests.support.helpers import flat, plain, write
from tests.support.images import encoded, picture
from tf2torch import (
    FeatureList,
    Fixed,
    Image,
    Loader,
    Raw,
    SchemaError,
    Seed,
    StepId,
    TFRecordDataset,
    VarLen,
    mix,
)

LENGTHS = [5, 0, 1, 9, 3]
OFFSETS = {"obs/": [-2, 0], "obs/word": [1], "action": range(3)}
FEATURES = {
    "n": Fixed(int),
    "step": StepId(),
    "obs/x": FeatureList(int),
    "obs/some": FeatureList(VarLen(int)),
    "obs/word": FeatureList(bytes),
    "action": FeatureList(Fixed(float, (2,))),
    "reward": FeatureList(int),
    "note": FeatureList(bytes),
    "keep": FeatureList(bool),
}
BLANK = {"obs/x": 0, "obs/some": [], "obs/word": b"", "action": [0, 0]}


def steps_of(n):
    steps = range(100 * n + 1, 100 * n + 1 + LENGTHS[n])
    return {
        "obs/x": list(steps),
        "obs/some": [[t] * (t % 3) for t in steps],
        "obs/word": [b"%d" % t for t in steps],
        "action": [[t, -t + 0.5] for t in steps],
        "reward": [-t for t in steps],
        "note": [b"n%d" % t for t in steps],
        "keep": [t % 4 != 1 for t in steps],
    }


@pytest.fixture
def path(tmp_path):
    lists = [steps_of(n) for n in range(len(LENGTHS))]
    for own in lists:
        own["obs/some"] = [values or None for values in own["obs/some"]]
    return write(tmp_path / "data", [({"n": n}, own) for n, own in enumerate(lists)])


def expected(pad, stride, where):
    by_key = {"obs/x": [-2, 0], "obs/some": [-2, 0], "obs/word": [1], "action": [0, 1, 2]}
    for n, length in enumerate(LENGTHS):
        steps = steps_of(n)
        for t in range(0, length, stride):
            if (where and not steps["keep"][t]) or not (pad or 2 <= t < length - 2):
                continue
            row = {"n": n, "step": t, **{key: values[t] for key, values in steps.items()}}
            for key, offsets in by_key.items():
                nearest = [min(max(t + offset, 0), length - 1) for offset in offsets]
                row[key] = [
                    steps[key][near] if pad == "edge" or near == t + offset else BLANK[key]
                    for near, offset in zip(nearest, offsets, strict=True)
                ]
            for name, offsets in OFFSETS.items() if pad else ():
                row[f"mask/{name.rstrip('/')}"] = [0 <= t + x < length for x in offsets]
            yield row


@pytest.mark.parametrize("where", [None, "keep"])
@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("pad", [False, True, "edge"])
def test_each_key_gets_its_offsets_and_other_steps_the_anchor(path, pad, stride, where):
    def windows(**options):
        dataset = TFRecordDataset(path, FEATURES, **options)
        return dataset.windows(OFFSETS, pad=pad, stride=stride, where=where)

    wanted = list(expected(pad, stride, where))
    assert plain(list(windows())) == wanted
    batched = windows(batch_size=4)
    for source in [batched, *([Loader(batched, num_workers=1)] if stride == 1 else [])]:
        batches = plain(list(source))
        rows = flat(zip(*batch.values(), strict=True) for batch in batches)
        assert [dict(zip(batches[0], row, strict=True)) for row in rows] == wanted


def test_a_size_takes_edge_and_where_too(path):
    dataset = TFRecordDataset(path, FEATURES, batch_size=3)
    batch = next(iter(dataset.windows(3, pad="edge", keys=["obs/x"], where="keep")))
    assert plain([batch["obs/x"], batch["step"], batch["mask"][2]]) == [
        [[2, 3, 4], [3, 4, 5], [4, 5, 5]],
        [1, 2, 3],
        [True, True, False],
    ]


def test_only_the_frames_at_the_offsets_are_decoded(tmp_path, decoded):
    frames = [encoded(picture(4, 6).point(lambda _, t=t: t + 1)) for t in range(10)]
    path = write(tmp_path / "data", [{"frame": frames, "action": range(10)}])
    dataset = TFRecordDataset(path, {"frame": VarLen(Image()), "action": VarLen(int)}, batch_size=9)
    (batch,) = dataset.windows({"action": range(8)}, keys=["frame"])
    assert (batch["frame"].shape, batch["action"].shape) == ((3, 3, 4, 6), (3, 8))
    assert batch["frame"][:, 0, 0, 0].tolist() == [1, 2, 3] and len(decoded) == 3
    beyond = next(iter(dataset.windows({"frame": [20]}, pad=True)))["frame"]
    assert beyond.shape == (9, 1, 3, 4, 6) and not beyond.any()


def test_a_tensorflow_transform_gets_the_anchors_strings(path, tf):
    dataset = TFRecordDataset(
        path, FEATURES, batch_size=2, tf_transform=lambda b: tf.strings.length(b["note"])
    )
    assert next(iter(dataset.windows({"action": [0]}))).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"size": {"acton": [0]}}, ValueError, "Did you mean 'action'"),
        ({"size": {"action": 3}}, TypeError, r"such as range\(-1, 1\).*'action' has 3"),
        ({"size": {"action": []}}, TypeError, "some integer offsets"),
        ({"size": {"n": [0]}}, ValueError, "no steps"),
        ({"size": {}}, ValueError, "No feature"),
        ({"size": 2, "pad": "wrap"}, TypeError, "'edge'"),
        ({"size": 2, "where": "reward"}, TypeError, "one bool for each step"),
        ({"size": 2, "where": len}, TypeError, r"derive\(\)"),
    ],
)
def test_bad_windows_are_explained(path, arguments, error, message):
    with pytest.raises(error, match=message):
        TFRecordDataset(path, FEATURES).windows(**arguments)


@pytest.fixture
def unlike(tmp_path):
    """Two files that hold the same thing in different ways."""
    write(tmp_path / "a", [{"x": [1.0, 1.0], "old": 1}] * 4)
    write(tmp_path / "b", [{"x": np.full(2, 2, np.float32).tobytes(), "new": 2}] * 4)

    def make(first, second, **options):
        pairs = [("a", first), ("b", second)]
        return [TFRecordDataset(tmp_path / n, f, batch_size=4, **options) for n, f in pairs]

    return make


def test_sources_need_only_agree_on_what_they_yield(unlike):
    stored = {"x": Fixed(float, (2,))}, {"x": Raw(torch.float32, (2,))}
    (batch,) = mix(unlike(*stored), [1, 3], steps=1)
    assert sorted(batch["x"].tolist()) == [[1, 1], [2, 2], [2, 2], [2, 2]]

    def shared(rows):
        return {"y": rows["old" if "old" in rows else "new"] * len(rows["x"])}

    (batch,) = mix(unlike(None, None, transform=shared), [1, 3], steps=1)
    assert sorted(batch["y"].tolist()) == [1, 6, 6, 6]


@pytest.mark.parametrize("transform", [None, dict])
@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"x": Raw(torch.int32, (2,))}, r"'x' is .*float32.* in datasets\[0\] and .*int32"),
        ({"x": Raw(torch.float32, (1, 2))}, r"shape \(2,\) in .* shape \(1, 2\) in"),
        ({"x": Raw(torch.float32, (-1,))}, "a Tensor .* a Ragged"),
        ({"new": Fixed(int)}, r"'x' is .* and missing in datasets\[1\]"),
    ],
)
def test_sources_whose_outputs_differ_are_refused(unlike, second, message, transform):
    with pytest.raises(ValueError, match=message):
        list(mix(unlike({"x": Fixed(float, (2,))}, second, transform=transform), [1, 1], steps=1))


def test_flags_that_are_missing_or_too_few_are_an_error(tmp_path):
    path = write(tmp_path / "a", [{"x": range(4), "ok": ok} for ok in ([1] * 4, [1])])
    dataset = TFRecordDataset(path, {"x": VarLen(int), "ok": VarLen(bool)})
    with pytest.raises(SchemaError, match=r"record 1 .* 'ok' has 1 steps, but 'x' has 4"):
        len(dataset.windows(2, keys=["x"], where="ok"))


def test_the_advice_on_flags_of_another_type_works(path):
    with pytest.raises(TypeError, match=r"Read it as FeatureList\(torch.bool\)"):
        TFRecordDataset(path, FEATURES | {"keep": FeatureList(int)}).windows(1, where="keep")
    assert len(TFRecordDataset(path, FEATURES).windows(1, where="keep")) == 11


def test_a_key_and_a_prefix_of_one_name_keep_their_own_offsets(tmp_path):
    path = write(tmp_path / "a", [({}, {"a": [1, 2, 3], "a/x": [4, 5, 6]})])
    dataset, offsets = TFRecordDataset(path), {"a": [-2, 0], "a/": [0]}
    assert plain(list(dataset.windows(offsets))) == [{"a": [1, 3], "a/x": [6]}]
    first = plain(next(iter(dataset.windows(offsets, pad=True))))
    assert (first["mask/a"], first["mask/a/"]) == ([False, True], [True])
    assert plain(next(iter(dataset.windows(2, keys=["a/"])))) == {"a": [1, 2, 3], "a/x": [4, 5]}


def test_windows_that_cannot_be_what_was_meant_are_mentioned(path):
    dataset = TFRecordDataset(path, FEATURES)
    with pytest.warns(UserWarning, match="None of the 5 records has a window"):
        assert len(dataset.windows(20)) == 0
    with pytest.raises(ValueError, match="'step', which is StepId"):
        dataset.derive(lambda record: {"late": record["step"] > 3}, keys="step").windows(2)


def test_a_mixtures_sources_have_seeds_of_their_own(tmp_path):
    paths = [write(tmp_path / name, [{"name": name}]) for name in "ab"]
    sources = [TFRecordDataset(path, {"seed": Seed()}, batch_size=2) for path in paths]
    assert len({*next(iter(mix(sources, [1, 1], steps=1)))["seed"].tolist()}) == 2
