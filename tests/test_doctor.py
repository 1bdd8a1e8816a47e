"""What `doctor` finds, and who can open a vault."""

import os
import shutil
import stat
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pictures
import programs
import pytest
from recovering import failures

from ownmark import Vault
from ownmark.errors import VaultError
from ownmark.platform.home import Home


@pytest.fixture
def own(vault, tmp_path):
    """A vault with one copy of 00.png, which is bolt.png."""
    vault.mark(pictures.archive(tmp_path, 1) / "00.png", "bolt", out=tmp_path / "bolt.png")
    (vault.path / "key").chmod(0o600)
    return vault.path


@pytest.mark.parametrize(
    ("pattern", "harm", "part", "cause"),
    [
        ("key", lambda path: path.chmod(0o644), "key", "chmod 600"),
        ("key", lambda path: path.write_text("ab" * 32), "key", "wrong key"),
        ("mlflow.db", lambda path: path.write_bytes(b"junk" * 9999), "store", "is damaged"),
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
    assert cause in failures(Vault.open(own))[part]


def test_it_makes_no_vault_and_exits_1_without_one(tmp_path):
    done = programs.run("ownmark", "doctor", "--json", OWNMARK_HOME=tmp_path / "typo")
    assert done.returncode == 1 and not (tmp_path / "typo").exists()
    states = {line["part"]: line["state"] for line in programs.json_lines(done.stdout)}
    assert states["key"] == "failed" and states["extra ray"] == "ok"


def open_to_others(folder):
    paths = [folder, *folder.rglob("*")]
    return sorted(path.name for path in paths if path.lstat().st_mode & 0o077)


def test_a_vault_that_is_made_in_an_open_folder_is_private(tmp_path):
    (home := tmp_path / "vault").mkdir()
    home.chmod(0o755)
    source = pictures.archive(tmp_path, 1) / "00.png"
    (copy,) = Vault.open(home).mark(source, "bolt", out=tmp_path / "bolt.png")
    assert Vault.open(home).verify(copy.output).matches
    assert open_to_others(home) == []


@pytest.mark.parametrize("use", [Vault.list, failures, lambda vault: vault._home.public_ledger()])
def test_an_open_vault_is_made_private_when_it_is_used(own, use):
    assert programs.run("chmod", "-R", "go+rX", own).returncode == 0
    use(Vault.open(own))
    assert open_to_others(own) == [] and failures(Vault.open(own)) == {}


def test_files_that_are_not_the_vaults_keep_their_modes(own, tmp_path):
    for path in (own / "notes.txt", tmp_path / "outside.txt"):
        path.touch()
        path.chmod(0o644)
    (own / "artifacts" / "link").symlink_to(tmp_path / "outside.txt")
    assert failures(Vault.open(own)) == {}
    assert open_to_others(own) == ["link", "notes.txt"]
    assert stat.S_IMODE((tmp_path / "outside.txt").stat().st_mode) == 0o644


def test_no_key_is_made_in_a_folder_for_all_users(tmp_path):
    (home := tmp_path / "tmp").mkdir()
    home.chmod(0o1777)
    with pytest.raises(VaultError, match="folder for all users"):
        Home(home, None, None).ledger(create=True)
    assert stat.S_IMODE(home.stat().st_mode) == 0o1777 and not any(home.iterdir())


def test_the_gates_folder_stays_open_and_never_gets_a_key(own, tmp_path):
    (gate := tmp_path / "gate").mkdir()
    shutil.copy(own / "owner.pub", gate)
    gate.chmod(0o755)
    home = Home(gate, Vault.open(own).tracking_uri, None)
    assert [each.recipient for each in home.public_ledger().listed()] == ["bolt"]
    with pytest.raises(VaultError, match="has no key"):
        home.ledger(create=True)
    assert stat.S_IMODE(gate.stat().st_mode) == 0o755


@contextmanager
def as_another_user():
    """Yields a folder of root's that the other user can enter."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch)).chmod(0o777)
        (folder / "shut").mkdir(0o700)
        os.seteuid(65534)
        try:
            yield folder
        finally:
            os.seteuid(0)


def test_another_users_folder_is_no_vault_but_a_folder_inside_it_is():
    import ownmark.platform.doctor
    import ownmark.registry.ledger  # noqa: F401 (the other user may not be able to read them)

    with as_another_user() as folder:
        with pytest.raises(VaultError, match=r"cannot be made private.*new folder inside it"):
            Home(folder, None, None).make()
        Home(folder / "mine", None, None).make()
        assert open_to_others(folder / "mine") == []
        with pytest.raises(VaultError, match="private to another user"):
            Vault.open(folder / "shut").list()
        assert "Permission denied" in failures(Vault.open(folder / "shut"))["key"]
