"""The guides run as they are written."""

import re
import shlex
from pathlib import Path

import openpyxl
import pictures
import programs
import pytest

DOCS = Path(__file__).parents[1] / "docs"
GUIDES = sorted((DOCS / "frameworks").glob("*.md"))


@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_its_examples_run(guide, vault, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OWNMARK_HOME", str(vault.path))
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", guide.read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            done = programs.run(*shlex.split(line))
            assert done.returncode == 0, done.stderr
    assert "acme" in [copy.recipient for copy in vault.list()]


def test_the_guide_to_batches_runs(vault, tmp_path):
    pictures.archive(tmp_path / "archive" / "2027", 2)
    book = openpyxl.Workbook()
    book.active.append(["Customer"])
    book.active.append(["acme"])
    book.save(tmp_path / "customers.xlsx")
    first = re.findall(r"```sh\n(.*?)```", (DOCS / "batches.md").read_text(), re.DOTALL)[0]
    done = programs.run("sh", "-ec", first, cwd=tmp_path, OWNMARK_HOME=vault.path)
    assert done.returncode == 0 and "2 match, 2 no-match" in done.stdout, done.stderr
    assert "out/acme/2027/01.png,match,acme" in (tmp_path / "findings.csv").read_text()
