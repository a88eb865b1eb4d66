"""The package keeps the shape that docs/architecture.md describes."""

import ast
import collections
import re

import pytest

from tests.support.helpers import ROOT

PACKAGE = ROOT / "tf2torch"
# A folder may import those in the rows below it.
LAYERS = [
    "__init__ __main__",
    "cli compat integrations",
    "tfds",
    "loader",
    "dataset",
    "shaping",
    "engine",
    "device tf writer",
    "schema",
    "discovery",
    "formats",
    "storage",
    "order ranks",
    "runtime",
    "hosts native",
    "errors",
]
HEIGHT = {name: -row for row, names in enumerate(LAYERS) for name in names.split()}
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
IMPORTERS = ("import_module", "import_extra", "__import__")


def imports_in(code):
    """Also those that name a module by a string."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(IMPORTERS):
            yield ast.unparse(node.args[0]).removeprefix("f").strip("'")


def faults_in(layer, code):
    for name in imports_in(code):
        top, inner, *_ = [*name.split("."), ""]
        is_upward = top == "tf2torch" and inner != layer and HEIGHT.get(inner, 0) >= HEIGHT[layer]
        if not top or (top == "tensorflow" and layer != "tf") or (is_upward and HEIGHT[layer] < -1):
            yield name


@pytest.mark.parametrize(
    "code",
    [
        "from tf2torch.loader.loader import Loader",
        "from tf2torch import Loader",
        "from ..loader import loader",
        "def f():\n    import tensorflow",
        "importlib.import_module('tf2torch.loader.loader')",
        "importlib.import_module(f'tf2torch.cli.{name}')",
        "import_extra('tensorflow', 'tensorflow')",
    ],
)
def test_an_import_that_points_up_is_found_however_it_is_spelled(code):
    assert len(list(faults_in("schema", code))) == 1


def test_imports_point_down_and_only_one_folder_imports_tensorflow():
    faults = {
        str(path): list(faults_in(path.parts[0].removesuffix(".py"), (PACKAGE / path).read_text()))
        for path in MODULES
    }
    assert len(faults) > 100 and {path: names for path, names in faults.items() if names} == {}


def test_only_hosts_knows_other_libraries_insides():
    """ruff refuses their private attributes elsewhere, unless a comment excuses one."""
    insides = re.compile(r"SLF001|_getframe|f_locals|f_back|\bcallers\(|tensorflow\.python")
    for path in (path for path in MODULES if path.parts[0] != "hosts"):
        code = (PACKAGE / path).read_text()
        private = [n for n in imports_in(code) if "._" in n and not n.startswith("tf2torch")]
        assert not (private or insides.search(code)), path


def test_a_name_is_used_once_and_a_folder_is_small():
    """`compat` has the names of the package that it stands for, and `hosts` those of libraries."""
    own = [path for path in MODULES if path.parts[0] not in ("compat", "hosts")]
    names = collections.Counter(path.name for path in own if path.name != "__init__.py")
    assert [name for name, count in names.items() if count > 1] == []
    assert max(collections.Counter(path.parent for path in MODULES).values()) <= 15


def test_no_test_imports_another():
    for path in (ROOT / "tests").rglob("*.py"):
        assert not [n for n in imports_in(path.read_text()) if re.match(r"tests\..*test_", n)], path
