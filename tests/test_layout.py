import ast

from tests.helpers import ROOT

OPEN = {"errors", "runtime", "hosts"}
LOWER = {"schema", "files", "order", "ranks", "native"}
MAY_IMPORT = {
    "tfds": {"dataset", "tf", *LOWER},
    "loader": {"dataset", "device", "tf", *LOWER},
    "dataset": {"device", "tf", *LOWER},
    "device": {"schema", "native"},
    "tf": {"schema"},
    "writer": {"schema", "files", "native"},
    "schema": {"native"},
    "files": {"order", "native"},
    "order": {"native"},
    "ranks": set(),
    "hosts": set(),
    "runtime": set(),
    "native": set(),
    "errors": set(),
}


def test_imports_point_down_and_only_one_package_knows_tensorflow():
    checked = 0
    for path in (ROOT / "tf2torch").rglob("*.py"):
        layer = path.relative_to(ROOT / "tf2torch").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            names = (
                [node.module]
                if isinstance(node, ast.ImportFrom)
                else [a.name for a in node.names]
                if isinstance(node, ast.Import)
                else []
            )
            for top, *rest in (name.split(".") for name in names):
                assert top != "tensorflow", path
                if top == "tf2torch" and layer in MAY_IMPORT:
                    assert rest[0] in {layer, *OPEN, *MAY_IMPORT[layer]}, path
                    checked += 1
    assert checked > 100
