"""The manual builds without a warning, and its code runs."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from support import ROOT, python

import sklearn_estop

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MODULES = [sklearn_estop] + [
    importlib.import_module(found.name)
    for found in pkgutil.walk_packages(sklearn_estop.__path__, "sklearn_estop.")
]
DOCSTRINGS = [
    test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples
]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def test_the_manual_builds_and_documents_every_public_name(tmp_path):
    python("-m", "sphinx", "-q", "-W", ROOT / "docs", tmp_path)
    documented = re.findall(
        r'id="sklearn_estop\.(?:rules\.)?(\w+)"', Path("reference/api.html").read_text("utf-8")
    )
    assert set(documented) == {*sklearn_estop.__all__, *sklearn_estop.rules.__all__} - {"rules"}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text("utf-8")],
    ids=lambda page: page.name,
)
def test_the_code_on_a_page_runs(page):
    text = page.read_text("utf-8")
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "an indented block would be passed over"
    namespace = {"__name__": "__main__"}
    for block in blocks:
        lines_before = "\n" * text.count("\n", 0, block.start(1))  # for true line numbers
        exec(compile(lines_before + block[1], page, "exec"), namespace)


@pytest.mark.parametrize("docstring", DOCSTRINGS, ids=lambda test: test.name)
def test_a_docstring_example_gives_its_output(docstring):
    assert doctest.DocTestRunner(verbose=False).run(docstring).failed == 0


def test_no_docstring_example_is_passed_over():
    sources = (path.read_text("utf-8") for path in ROOT.glob("sklearn_estop/**/*.py"))
    assert sum(len(test.examples) for test in DOCSTRINGS) == sum(s.count(">>> ") for s in sources)
