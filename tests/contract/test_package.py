"""The built wheel, and what it declares."""

import re
import shutil
import tomllib
import zipfile

from support import ROOT, TESTS, python

MAIN_JOB = """
import runpy, sys
import sklearn_estop
assert sklearn_estop.__file__.startswith(sys.argv[1]), sklearn_estop.__file__
runpy.run_path(sys.argv[2])
"""
# An editable install would find a folder of the checkout that the wheel lacks.
OPEN_STORED = """
import sys, pytest
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
import sklearn_estop
assert sklearn_estop.__file__.startswith(sys.argv[1]), sklearn_estop.__file__
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", sys.argv[2]]))
"""


def test_the_wheel_is_complete_runs_outside_the_checkout_and_opens_every_format(tmp_path):
    # Built from a copy, so that no stale build folder can supply a file.
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT / "sklearn_estop", source / "sklearn_estop")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--wheel", "--no-isolation", cwd=source)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(installed)

    def modules(root):
        return {path.relative_to(root) for path in root.glob("sklearn_estop/**/*.py")}

    assert modules(installed) == modules(source)
    assert (installed / "sklearn_estop/py.typed").exists()
    assert list(installed.glob("*.dist-info/licenses/LICENSE"))
    output = python("-c", MAIN_JOB, installed, ROOT / "examples/quick_start.py", cwd=installed)
    assert "Test accuracy" in output
    stored = TESTS / "storage/test_stored_formats.py"
    assert " passed" in python("-c", OPEN_STORED, installed, stored, cwd=installed)


def test_the_lower_bounds_are_the_recorded_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["plot"]
    lowest = {re.sub(",.*", "", requirement).replace(">=", "==") for requirement in declared}
    recorded = (ROOT / "scripts/lowest-versions.txt").read_text().splitlines()
    assert lowest == {line for line in recorded if "==" in line}
