import inspect
import re
import runpy

import pytest

import tf2torch
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


# The trainers' tests run the recipes of frameworks.md, on several ranks.
RUN_HERE = [page for page in PAGES if snippets(page) and page.name != "frameworks.md"]


@pytest.mark.parametrize("page", RUN_HERE, ids=lambda page: page.name)
def test_a_pages_snippets_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "tfds.md":
        (folder := tmp_path / "tensorflow_datasets/reach").mkdir(parents=True)
        runpy.run_path(ROOT / "examples/behaviour_cloning.py")["write_episodes"](folder)
    (tmp_path / "page.py").write_text("\n".join(snippets(page)))
    assert {"tf2torch", "tfrecord"} & runpy.run_path("page.py").keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower(), anchor


@pytest.mark.parametrize("name", tf2torch.__all__)
def test_the_reference_has_each_public_signature(name):
    reference = re.sub(r"\s+", " ", (ROOT / "docs/api.md").read_text())
    if name.endswith("Error"):
        assert f"`{name}`" in reference
        return
    signature = inspect.signature(getattr(tf2torch, name))
    bare = [
        parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()
    ]
    assert name + str(inspect.Signature(bare)).replace("'", '"') in reference
