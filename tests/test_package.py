"""The built wheel, and what it declares."""

import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]

MAIN_JOB = """
import runpy, sys
import sklearn_estop
assert sklearn_estop.__file__.startswith(sys.argv[1]), sklearn_estop.__file__
runpy.run_path(sys.argv[2])
"""


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_is_complete_and_runs_outside_the_checkout(tmp_path):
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


def test_the_lower_bounds_are_the_recorded_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["plot"]
    lowest = {re.sub(",.*", "", requirement).replace(">=", "==") for requirement in declared}
    recorded = (ROOT / "scripts/lowest-versions.txt").read_text().splitlines()
    assert lowest == {line for line in recorded if "==" in line}
