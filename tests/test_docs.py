"""The manual's code runs, its links lead somewhere, and its reference is the real one."""

import inspect
import re
import runpy

import pytest
import torch

import tf2torch
from tests.support.helpers import ROOT, numbered, torchrun, write, write_raw

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def run_page(name):
    """Runs its snippets as one script, page.py in the current folder, and returns its globals."""
    (page,) = [page for page in PAGES if page.name == name]
    with open("page.py", "w") as script:
        script.write("\n".join(snippets(page)))
    return runpy.run_path("page.py")


def example(name):
    return runpy.run_path(ROOT / f"examples/{name}.py")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


# The trainers' tests run the recipes of frameworks.md, on several ranks.
RUN_ELSEWHERE = {"frameworks.md", "recipes.md", "tutorial.md", "writing.md"}


@pytest.mark.parametrize(
    "name", [page.name for page in PAGES if snippets(page) and page.name not in RUN_ELSEWHERE]
)
def test_a_pages_snippets_run_in_order(name, folder):
    if name == "tfds.md":
        example("behaviour_cloning")["write_episodes"](folder / "tensorflow_datasets/reach")
    assert {"tf2torch", "tfrecord"} & run_page(name).keys()


def test_the_tutorial_learns_and_two_ranks_go_on_from_its_checkpoint(folder, capsys):
    sample, *pieces = snippets(ROOT / "docs/tutorial.md")
    exec(sample, {})
    script, code = folder / "train.py", "\n".join(pieces)

    def scores(output):
        found = re.findall(r"Epoch (\d): ([\d.]+)% of 1001 right", output)
        return {int(epoch): float(score) for epoch, score in found}

    script.write_text(code)
    runpy.run_path("train.py", run_name="__main__")
    whole = torch.load("checkpoint.pt")
    found = scores(capsys.readouterr().out)
    assert list(found) == [0, 1, 2] and found[2] > 95

    (folder / "checkpoint.pt").unlink()
    script.write_text(code.replace("if step % 20", "assert step < 50\n            if step % 20"))
    with pytest.raises(AssertionError):
        runpy.run_path("train.py", run_name="__main__")
    script.write_text(code)
    runpy.run_path("train.py", run_name="__main__")
    torch.testing.assert_close(torch.load("checkpoint.pt")["model"], whole["model"])

    on_the_cpu = code.replace("torch.cuda.is_available()", "False")  # there may be only one GPU
    script.write_text(on_the_cpu.replace("EPOCHS = 3", "EPOCHS = 4"))
    found = scores(torchrun(2, script).stdout)
    assert list(found) == [3] and found[3] > 95


def test_each_recipe_gives_the_batches_that_it_describes(folder):
    example("imagenet")["write_images"]("imagenet/train-0", 2)
    example("detection")["write_scenes"]("coco/train-0", 4)
    example("behaviour_cloning")["write_episodes"](folder / "tensorflow_datasets/reach")
    write("text/0", [{"tokens": [7] * 1500}] * 3)
    write("graphs/0", [{"nodes": torch.rand(n, 3), "edges": [0, 1, 1, n - 1]} for n in (3, 4)])
    write("table/0", [{"age": 30.0, "city": "123456789"}, {}])
    (folder / "protos").mkdir()
    write_raw("protos/0", [b"\x08\x05", b"\x08\x07"])  # field 1 is 5, and 7
    recipes = run_page("recipes.md")

    def first(name):
        return next(iter(tf2torch.Loader(recipes[name], device="cpu")))

    assert first("images")["image/encoded"].shape == (2, 3, 224, 224)
    assert first("scenes")["image/object/mask"].shape == (4, None, 512, 512)
    assert first("samples")["steps/observation/position"].shape == (32, 2, 2)
    assert first("samples")["steps/action"].shape == (32, 8, 2)
    assert first("packed")["tokens"].shape == (3, 2048)
    assert first("bucketed")["tokens"].to_padded().numel() in (1500, 3000)
    assert first("graphs")["edge_index"].tolist() == [[0, 1, 3, 4], [1, 2, 4, 6]]
    assert first("table")["city"].tolist() == [3178, 0x9AE16A3B2F90404F % 4096]  # as in TensorFlow
    assert len(recipes["stream"]) == 100_000 and len(first("stream")["age"]) == 1024
    ages = [[next(iter(part))["age"].item() for part in pair] for pair in recipes["folds"]]
    assert sorted(ages) == [[0, 30], [30, 0]]
    assert first("durations")["seconds"].tolist() == [5, 7]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower(), anchor


REFERENCE = (ROOT / "docs/api.md").read_text()
CALLABLES = [name for name in tf2torch.__all__ if not name.endswith("Error")]


def as_written(name, function):
    """Its signature without annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return name + str(inspect.Signature(bare)).replace("'", '"')


def undescribed(function):
    """The arguments that its docstring has neither in backticks nor under "Args:"."""
    text = inspect.getdoc(function)
    if not text:
        return ["it has no docstring"]
    names = inspect.signature(function).parameters
    return [name for name in names if not re.search(rf"`{name}[`=(]|^    {name}: ", text, re.M)]


@pytest.fixture(params=["TFRecordDataset", "Loader", "ResidentLoader", "Ragged", "TFRecordWriter"])
def instance(request, tmp_path):
    """Of each class whose methods are for users. A `Loader` gets some of its own when made."""
    dataset = tf2torch.TFRecordDataset(numbered(tmp_path, [1]), ["id"])
    with tf2torch.TFRecordWriter(tmp_path / "written") as writer:
        pass
    return {
        "TFRecordDataset": dataset,
        "Loader": tf2torch.Loader(dataset),
        "ResidentLoader": tf2torch.ResidentLoader(torch.zeros(1), 1),
        "Ragged": tf2torch.Ragged.from_rows([torch.zeros(1)]),
        "TFRecordWriter": writer,
    }[request.param]


def methods_of(instance):
    public = {name: getattr(instance, name, None) for name in dir(instance) if name[0] != "_"}
    return {
        name: method
        for name, method in public.items()
        if inspect.ismethod(method) and method.__module__.startswith("tf2torch")
    }


@pytest.mark.parametrize("name", tf2torch.__all__)
def test_the_reference_has_each_public_signature(name):
    wanted = as_written(name, getattr(tf2torch, name)) if name in CALLABLES else f"`{name}`"
    assert wanted in re.sub(r"\s+", " ", REFERENCE)


def test_the_reference_has_each_methods_signature(instance):
    (table,) = [
        paragraph
        for paragraph in REFERENCE.split("\n\n")
        if re.match(rf"\| Member of .*`{type(instance).__name__}`", paragraph)
    ]
    real = {as_written(name, method) for name, method in methods_of(instance).items()}
    first_column = " ".join(row.split("|")[1] for row in table.splitlines())
    listed = set(re.findall(r"`(?!len\(|float\()(\w+\(.*?\))`", first_column))
    assert listed == real


@pytest.mark.parametrize("name", CALLABLES)
def test_help_describes_each_argument(name):
    assert undescribed(getattr(tf2torch, name)) == []


def test_help_describes_each_argument_of_each_method(instance):
    lacking = {name: undescribed(method) for name, method in methods_of(instance).items()}
    assert {name: arguments for name, arguments in lacking.items() if arguments} == {}


def test_the_accelerate_adapter_has_its_signature_and_its_help():
    prepare = tf2torch.integrations.accelerate.prepare
    assert as_written("accelerate.prepare", prepare) in REFERENCE
    assert undescribed(prepare) == []
