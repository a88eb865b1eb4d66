"""The data code of four examples, against plain NumPy."""

import collections
import io
import re
import runpy
import types

import numpy as np
import PIL.Image
import pytest
import torch

from tests.support.helpers import PUBLIC, ROOT, flat, needs_public_data, torchrun, write
from tf2torch import Loader, TFRecordDataset, VarLen


def example(name):
    return types.SimpleNamespace(**runpy.run_path(ROOT / f"examples/{name}.py"))


def score(capsys):
    return float(re.findall(r"([\d.]+)%", capsys.readouterr().out)[-1])


def robot_samples(episodes):
    """(two frames, eight actions, which are real) for each step of (frames, actions, text)s."""
    kept = [(frames, actions.astype(float)) for frames, actions, text in episodes if text]
    for _, actions in kept:
        state = 1.0
        for step in actions:
            step[-1] = state = state if 0.05 <= step[-1] <= 0.95 else float(step[-1] > 0.5)
    low, high = np.quantile(np.concatenate([actions for _, actions in kept]), [0.01, 0.99], axis=0)
    for frames, actions in kept:
        scaled = np.clip(2 * (actions - low) / np.maximum(high - low, 1e-8) - 1, -1, 1)
        for t in range(len(actions)):
            ahead = t + np.arange(8)
            chunk = scaled[np.minimum(ahead, len(actions) - 1)]
            yield frames[[max(t - 1, 0), t]], chunk, ahead < len(actions)


def assert_samples_equal(batches, samples, levels):
    batches = list(batches)
    frames, actions, real = (torch.cat([b[key] for b in batches]).numpy() for key in batches[0])
    wanted = list(map(np.stack, zip(*samples, strict=True)))
    assert np.abs(frames - wanted[0].astype(float)).max() <= levels
    assert np.allclose(actions, wanted[1], atol=1e-5) and np.array_equal(real, wanted[2])


def test_the_robot_mixture_equals_numpy_and_keeps_its_weights(tmp_path, capsys):
    robots = example("robot_mixture")
    robots.main(tmp_path)
    assert score(capsys) > 85
    known = []
    for name, keys, made in [("arm", robots.ARM, (0, 0.02)), ("hand", robots.HAND, (1, 5.0))]:
        blank = np.ones((3, robots.SIDE, robots.SIDE))
        episodes = [
            (np.multiply.outer(s, blank), *rest) for s, *rest in robots.make_episodes(*made)
        ]
        samples = list(robot_samples(episodes))
        assert_samples_equal(robots.robot(tmp_path / name, *keys), samples, 0)
        known.append({(*f[:, 0, 0, 0], round(a[0, 0], 3), r.sum()) for f, a, r in samples})
    for batch, _ in zip(robots.mixture(tmp_path), range(5), strict=False):
        rows = zip(*(value.numpy() for value in batch.values()), strict=True)
        marks = [(*f[:, 0, 0, 0], round(float(a[0, 0]), 3), r.sum()) for f, a, r in rows]
        assert [sum(mark in own for mark in marks) for own in known] == [24, 8]


@needs_public_data
def test_the_robot_data_code_runs_on_the_bridge_dataset():
    robots, folder = example("robot_mixture"), PUBLIC / "corpus/octo-models+octo/bridge_dataset"
    camera, action, instruction = robots.ARM

    def small(data):
        image = PIL.Image.open(io.BytesIO(data))
        image.draft("RGB", (robots.SIDE, robots.SIDE))  # a JPEG is decoded at a quarter of its size
        return np.asarray(image).transpose(2, 0, 1)

    features = {camera: VarLen(bytes), action: VarLen(float), instruction: VarLen(bytes)}
    episodes = [
        (
            np.stack(list(map(small, e[camera]))),
            e[action].numpy().reshape(-1, 7),
            any(e[instruction]),
        )
        for e in TFRecordDataset(folder / "1.0.0/*-train.*", features)
    ]
    assert_samples_equal(robots.robot(folder, *robots.ARM), robot_samples(episodes), 1)


def test_the_loss_on_whole_packs_equals_that_on_the_separate_documents(tmp_path, capsys):
    language = example("packed_language_model")
    documents, model = language.make_documents(40), language.make_model().double()
    path = write(tmp_path / "few", [{"tokens": tokens} for tokens in documents])
    with torch.no_grad():
        for parameter in model.parameters():  # so that attending to a neighbour would show
            parameter.normal_(0, 0.5)
        alone = (torch.from_numpy(tokens)[None] for tokens in documents)
        separate = sum(model(x, labels=x).loss * (x.numel() - 1) for x in alone)
        batches = list(language.packed_documents(path))
        packed = sum(model(**b).loss * (b["labels"] >= 0).sum() for b in batches)
    assert packed.item() == pytest.approx(separate.item(), rel=1e-5)
    for whole in (True, False):
        tokens = torch.cat([b["input_ids"] for b in language.packed_documents(path, whole)])
        assert np.array_equal(np.bincount(tokens.flatten())[1:], np.bincount(flat(documents))[1:])
    language.main(tmp_path)
    assert score(capsys) > 90


def test_translation_pairs_keep_their_budget_on_two_ranks(tmp_path, monkeypatch):
    translation = example("translation")
    output = torchrun(2, ROOT / "examples/translation.py", tmp_path).stdout
    pairs = {
        n: (source.tolist(), target.tolist())
        for n, (source, target) in enumerate(translation.make_pairs())
        if max(len(source), len(target)) <= translation.LONGEST
    }
    assert re.search(rf"{len(pairs)} pairs, {len(pairs)} different, in \[(\d+), \1\] steps", output)
    assert "Words translated: 100.0%" in output
    found = collections.defaultdict(list)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        for batch in translation.pairs_in_buckets(tmp_path / "pairs"):
            assert batch["target"].to_padded().numel() <= translation.MAX_TOKENS
            for n, *pair in zip(*(value.tolist() for value in batch.values()), strict=True):
                found[n] += pair
    assert found == {n: list(pair) for n, pair in pairs.items()}


def test_graphs_become_the_batches_that_numpy_and_pyg_make(tmp_path, capsys):
    from torch_geometric.data import Batch, Data

    graphs = example("graphs")
    graphs.main(tmp_path)
    assert score(capsys) > 90
    made = list(graphs.make_graphs())
    for number, batch in enumerate(Loader(graphs.graphs(tmp_path / "graphs"), device="cpu")):
        nodes, edges, labels = zip(*made[32 * number :][:32], strict=True)
        firsts = np.cumsum([0, *map(len, nodes)])
        shifted = np.hstack([own + first for own, first in zip(edges, firsts, strict=False)])
        assert np.array_equal(batch.edge_index, shifted) and batch.num_graphs == len(nodes)
        parts = zip(*(map(torch.tensor, x) for x in (nodes, edges, labels)), strict=True)
        theirs = Batch.from_data_list([Data(x, edge_index, y=y) for x, edge_index, y in parts])
        torch.testing.assert_close(batch.to_dict(), theirs.to_dict())
