"""Outside the checkout, from a wheel and from a git URL."""

import shutil
import sys
from pathlib import Path

import programs
import pytest

ROOT = Path(__file__).parents[1]
SHIPPED = ("src", "pyproject.toml", "README.md", "LICENSE")

# Python then finds none of these, as where no extra is installed.
BARE = """
from importlib.machinery import PathFinder
find, extras = PathFinder.find_spec, ("torch", "tensorflow", "keras", "transformers", "ray", "s3fs")
PathFinder.find_spec = lambda name, *more: None if name in extras else find(name, *more)
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    programs.need("git")
    folder = tmp_path_factory.mktemp("repository")
    for name in (*SHIPPED, ".gitignore"):
        (shutil.copytree if name == "src" else shutil.copy)(ROOT / name, folder / name)
    author = "-c user.name=test -c user.email=test@localhost"
    done = programs.run(
        "sh", "-ec", f"git init -q; git add .; git {author} commit -qm all", cwd=folder
    )
    assert done.returncode == 0, done.stderr
    return folder


def installed(what, folder):
    """Its dependencies are this environment's. Returns a function that runs its command."""
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    done = programs.run(*pip, "--no-compile", "--target", folder / "site", what)
    assert done.returncode == 0, done.stderr
    own = {"cwd": folder, "PYTHONPATH": folder / "site"}
    where = programs.run(sys.executable, "-c", "import ownmark; print(ownmark.__file__)", **own)
    assert where.stdout.startswith(str(folder))
    return lambda *given, **more: programs.run(folder / "site/bin/ownmark", *given, **own, **more)


def test_the_demo_runs_from_a_wheel_in_a_vault_of_its_own(repository, tmp_path, nobody):
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index"]
    assert (
        programs.run(*pip, shutil.copytree(repository, tmp_path / "r"), cwd=tmp_path).returncode
        == 0
    )
    theirs = {"OWNMARK_HOME": tmp_path / "theirs", "MLFLOW_TRACKING_URI": nobody}
    done = installed(next(tmp_path.glob("*.whl")), tmp_path)("demo", "--out", "show", **theirs)
    assert done.returncode == 0, done.stdout + done.stderr
    for line in ("found.onnx: match", "issued to clinic-b", "rival.onnx: no-match", "'WM' for"):
        assert line in done.stdout
    assert "leak.jpg: match" in done.stdout and "proof.png issued to bolt" in done.stdout
    assert "Message: order 4711" in done.stdout
    assert "minutes issued to reader-7" in done.stdout and "Page 2 of minutes" in done.stdout
    assert "Warning" not in done.stderr and not (tmp_path / "theirs").exists()


def test_from_git_and_with_no_extra_it_does_images_pdfs_and_onnx(
    repository, lab, board, studio, spare, tmp_path
):
    ownmark = installed(f"git+file://{repository}", tmp_path)
    (tmp_path / "site" / "sitecustomize.py").write_text(BARE)
    home = {"OWNMARK_HOME": spare.path}
    done = ownmark("mark", studio.source, board.source, "--to", "acme", **home)
    assert done.returncode == 0, done.stderr
    found = programs.json_lines(ownmark("verify", "marked", lab.b.output, "--json", **home).stdout)
    assert [each["matches"][0]["recipient"] for each in found] == ["acme", "acme", "clinic-b"]
    done = ownmark("demo", "--out", "demo")
    assert done.returncode == 0 and "issued to bolt" in done.stdout and "[torch]" in done.stdout
    assert "[ray]" in ownmark("verify", "marked", "--ray", "local", **home).stderr
