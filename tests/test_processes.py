"""Kills, and processes that share a vault."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import programs
import pytest
import torch
from nets import named

from ownmark import Vault

TESTS = Path(__file__).parent

# Marks once, and copies the vault and the outputs before each step that changes either. Each
# snapshot is what a kill at that moment would have left.
SNAPSHOTS = """
import itertools, shutil, sys
from pathlib import Path
import nets, ownmark, sqlalchemy

world, snapshots, source = map(Path, sys.argv[1:])
numbers, busy = itertools.count(), []

def snapshot(*_):
    if not busy:
        busy.append(True)
        shutil.copytree(world, snapshots / f"{next(numbers):04}")
        busy.clear()

def audit(event, arguments):
    changes = event in ("os.rename", "os.link", "os.remove", "shutil.copyfile", "sqlite3.connect")
    if changes and any(str(world) in str(argument) for argument in arguments[:2]):
        snapshot()

sys.addaudithook(audit)
sqlalchemy.event.listen(sqlalchemy.Engine, "commit", snapshot)
vault = ownmark.Vault.open(world / "vault")
vault.mark(source, "acme", data=nets.digits(), factory="nets:cnn", out=world / "copy.pt")
snapshot()
"""


@pytest.fixture
def source(lab, tmp_path):
    torch.save(lab.source.state_dict(), tmp_path / "source.pt")
    return tmp_path / "source.pt"


def test_a_kill_at_any_step_leaves_no_copy_that_the_ledger_does_not_know(
    lab, vault, source, tmp_path
):
    (vault.path / "key").unlink()
    shutil.copytree(vault.path, tmp_path / "world" / "vault")
    arguments = tmp_path / "world", tmp_path / "snapshots", source
    done = programs.run(sys.executable, "-c", SNAPSHOTS, *arguments, cwd=TESTS)
    assert done.returncode == 0, done.stderr
    shutil.rmtree(tmp_path / "world")

    snapshots, traced = sorted((tmp_path / "snapshots").iterdir()), 0
    for snapshot in snapshots:
        left = Vault.open(snapshot / "vault")
        left._home.ledger(create=True)  # a rerun gets this far
        for file in (path for path in snapshot.iterdir() if path.is_file() and path.stat().st_size):
            assert named(left.verify(file, factory="nets:cnn")) == ["acme"]
            traced += 1
    assert len(snapshots) > 20 and traced >= 2


def marking(home, source, digit_folder, recipient):
    command = ["ownmark", "mark", source, "--factory", "nets:cnn", "--data", digit_folder]
    command += ["--size", "16", "--to", recipient, "--out", source.with_name("{to}.pt")]
    environment = programs.environment(OWNMARK_HOME=home, OMP_NUM_THREADS=1)
    return subprocess.Popen(command, cwd=TESTS, env=environment, stderr=subprocess.PIPE, text=True)


def test_two_processes_share_a_vault_from_its_first_use(source, digit_folder, tmp_path):
    home = tmp_path / "new" / "vault"
    processes = [marking(home, source, digit_folder, recipient) for recipient in "ab"]
    errors = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], errors
    assert errors.count("Made the key") == 1
    for recipient in "ab":
        finding = Vault.open(home).verify(tmp_path / f"{recipient}.pt", factory="nets:cnn")
        assert named(finding) == [recipient]


def test_a_killed_mark_can_be_run_again(source, digit_folder, tmp_path):
    home = tmp_path / "vault"
    with marking(home, source, digit_folder, "acme") as killed:
        assert any("Made the key" in line for line in killed.stderr)
        os.kill(killed.pid, 9)
    with marking(home, source, digit_folder, "acme") as again:
        errors = again.stderr.read()
    assert again.returncode == 0, errors
    assert [copy.recipient for copy in Vault.open(home).list()] == ["acme"]


def test_threads_share_a_vault(lab):
    with ThreadPoolExecutor(4) as pool:
        findings = list(pool.map(lab.vault.verify, [lab.a.output, lab.b.output] * 3))
    assert list(map(named, findings)) == [["clinic-a"], ["clinic-b"]] * 3
