"""Looking after a vault, by its guide."""

import re
import shutil
from pathlib import Path

import pictures
import programs
import pytest
from nets import named

from ownmark import Vault

GUIDE = Path(__file__).parents[1] / "docs" / "vault.md"


@pytest.fixture
def own(vault, tmp_path):
    """A vault with one copy of 00.png, which is bolt.png."""
    vault.mark(pictures.archive(tmp_path, 1) / "00.png", "bolt", out=tmp_path / "bolt.png")
    (vault.path / "key").chmod(0o600)
    return vault.path


def failures(home):
    return {c.part: c.detail for c in Vault.open(home).doctor() if c.state == "failed"}


def test_backing_up_and_restoring_by_the_guide(own, tmp_path):
    backup, restore = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    assert programs.run("sh", "-ec", backup, cwd=tmp_path, OWNMARK_HOME=own).returncode == 0
    assert (tmp_path / "vault.tgz").stat().st_mode & 0o077 == 0
    (late,) = Vault.open(own).mark(tmp_path / "00.png", "late", out=tmp_path / "late.png")
    shutil.rmtree(own)
    done = programs.run("sh", "-ec", restore, cwd=tmp_path)
    assert done.returncode == 0 and "Every signature holds" in done.stdout
    restored = Vault.open(tmp_path / "restored")
    assert named(restored.verify(tmp_path / "bolt.png")) == ["bolt"]
    leak = shutil.copy(late.output, tmp_path / "leak.png")
    assert not restored.verify(leak).matches
    restored.mark(tmp_path / "00.png", "late", out=late.output, force=True)
    assert named(restored.verify(leak)) == ["late"]


@pytest.mark.parametrize(
    ("pattern", "harm", "part", "cause"),
    [
        ("key", lambda path: path.chmod(0o644), "key", "chmod 600"),
        ("key", lambda path: path.write_text("ab" * 32), "key", "wrong key"),
        ("mlflow.db", lambda path: path.write_bytes(b"junk" * 9999), "store", "not a database"),
        ("entry.json", lambda path: path.write_text(path.read_text() + " "), "ledger", "tampered"),
        ("*.sealed", lambda path: path.write_bytes(path.read_bytes()[1:]), "ledger", "altered"),
        ("*.sealed", Path.unlink, "ledger", "missing"),
        (
            "key",
            lambda path: path.with_name("policy.toml").write_text("gait = 1"),
            "policy",
            "gait",
        ),
    ],
)
def test_damage_is_named(own, pattern, harm, part, cause):
    harm(max(own.rglob(pattern), key=lambda path: -path.stat().st_size))
    assert cause in failures(own)[part]


def test_it_makes_no_vault_and_exits_1_without_one(tmp_path):
    done = programs.run("ownmark", "doctor", "--json", OWNMARK_HOME=tmp_path / "typo")
    assert done.returncode == 1 and not (tmp_path / "typo").exists()
    states = {line["part"]: line["state"] for line in programs.json_lines(done.stdout)}
    assert states["key"] == "failed" and states["extra ray"] == "ok"
