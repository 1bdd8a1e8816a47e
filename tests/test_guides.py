"""Each framework's guide runs as it is written."""

import re
import shlex
from pathlib import Path

import programs
import pytest

GUIDES = sorted((Path(__file__).parents[1] / "docs" / "frameworks").glob("*.md"))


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
