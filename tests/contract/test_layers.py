"""Imports point down the layers, and never round in a circle."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from support import ROOT

LAYERS = [
    {"rules", "_memory", "_own_code", "_threads", "_warnings"},
    {"_mlp", "_data"},
    {"_storage", "_fast", "_loading"},
    {"_preparation"},
    {"_model"},
    {"_training"},
    {"_estimators"},
    {"_search"},
    {"_folds"},
    {"_display", "_export"},
]
#: What the named part must not import, beyond the layers above it.
BANNED = {
    "rules": {"numpy", "sklearn", "torch", "skorch"},
    "_data": {"torch", "skorch"},
    "_model": {"skorch"},
}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("sklearn_estop/**/*.py")
}


def imports(module):
    """Find them anywhere: in functions and under TYPE_CHECKING too."""
    package = ".".join(FILES[module].parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield name if (name := f"{source}.{alias.name}") in FILES else source


def test_there_is_no_import_circle():
    graph = {module: {*imports(module)} & {*FILES} for module in FILES}
    assert list(TopologicalSorter(graph).static_order())[-1] == "sklearn_estop"


def test_imports_point_down_the_layers():
    height = {part: at for at, parts in enumerate(LAYERS) for part in parts}
    for module in FILES.keys() - {"sklearn_estop"}:
        part = module.split(".")[1]
        for imported in imports(module):
            top, *rest = imported.split(".")
            assert top not in BANNED.get(part, ()), (module, imported)
            if top == "sklearn_estop":
                assert rest[0] == part or height[rest[0]] < height[part], (module, imported)


def test_one_file_uses_scikit_learns_callbacks():
    users = [m for m in FILES if any(i.startswith("sklearn.callback") for i in imports(m))]
    assert users == ["sklearn_estop._estimators.sklearn_callbacks"]
