"""The package as pip builds and installs it, and what it declares."""

import subprocess

from support import ROOT, TESTS, python

# An editable install would find a folder of the checkout that the wheel lacks. The test that is
# left out starts an interpreter of its own, which would run the checkout.
USE_INSTALLED = """
import runpy, sys, pytest
installed, example, tests = sys.argv[1:]
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
import sklearn_estop
assert sklearn_estop.__file__.startswith(installed), sklearn_estop.__file__
runpy.run_path(example)
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", "not before_the_package", tests]))
"""


def commit_the_checkout(repository):
    """Git leaves out what it ignores, so no stale build folder can supply a file."""
    subprocess.run(["git", "init", "--quiet", repository], check=True)
    git = ["git", f"--git-dir={repository / '.git'}", f"--work-tree={ROOT}"]
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["add", "--all"], [*author, "commit", "--no-gpg-sign", "-qm", "Install me"]):
        subprocess.run([*git, *command], cwd=ROOT, check=True)


def modules(root):
    return {path.relative_to(root) for path in root.glob("sklearn_estop/**/*.py")}


def test_an_install_from_a_git_url_is_complete_runs_and_opens_every_format(tmp_path):
    repository, installed = tmp_path / "repository", tmp_path / "installed"
    commit_the_checkout(repository)
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"
    python("-m", "pip", "install", *offline, "--target", installed, f"git+{repository.as_uri()}")

    assert modules(installed) == modules(ROOT)
    package, metadata = sorted(installed.iterdir())
    assert (package / "py.typed").exists()
    assert (metadata / "licenses/LICENSE").exists()
    files = ROOT / "examples/quick_start.py", TESTS / "storage/test_stored_formats.py"
    output = python("-c", USE_INSTALLED, installed, *files, cwd=installed)
    assert "Test accuracy" in output
    assert " passed" in output
