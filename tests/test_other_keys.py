"""One store with several keys. No vault clears a copy that another key issued."""

import shutil

import pictures
import programs
import pytest
from nets import named
from recovering import failures, follow

from ownmark import Vault
from ownmark.errors import VaultError
from ownmark.platform.home import Home
from ownmark.registry.other_keys import UNRELATED_FILE
from ownmark.registry.store import LEDGER_PREFIX


@pytest.fixture
def first(studio, tmp_path):
    """The vault that issued the studio's copies."""
    return Vault.open(shutil.copytree(studio.vault.path, tmp_path / "first"))


@pytest.fixture
def second(first, tmp_path):
    """A new colleague's vault on the same store. It has no key yet."""
    return Vault.open(tmp_path / "second", tracking_uri=first.tracking_uri)


def fingerprint(vault):
    return vault._home.key().public.fingerprint


def test_only_a_ledger_with_entries_counts_as_another_key(first, second):
    assert second._home.ledger(create=True).other_keys() == [fingerprint(first)]
    assert first._home.ledger().other_keys() == []


def test_the_public_key_is_enough_to_see_a_ledger_that_was_deleted(first, second, tmp_path):
    second._home.ledger(create=True)
    client = first._home.store.client
    experiment = client.get_experiment_by_name(LEDGER_PREFIX + fingerprint(first))
    client.delete_experiment(experiment.experiment_id)
    (tmp_path / "gate").mkdir()
    shutil.copy(second.path / "owner.pub", tmp_path / "gate")
    ledger = Home(tmp_path / "gate", first.tracking_uri, None).public_ledger()
    assert ledger.other_keys() == [fingerprint(first)]


def test_a_vault_can_name_the_keys_of_unrelated_owners(first, second):
    ledger = second._home.ledger(create=True)
    (second.path / UNRELATED_FILE).write_text(f"{fingerprint(first)}  # the studio\n")
    assert ledger.other_keys() == []
    (second.path / UNRELATED_FILE).write_text("all\n")
    with pytest.raises(VaultError, match="'all', which is no key's fingerprint"):
        ledger.other_keys()


@pytest.fixture
def colleague(second, tmp_path):
    """The second vault, once it has issued dan.png."""
    source = pictures.save(tmp_path / "own.png", pictures.photo(5))
    second.mark(source, "dan", out=tmp_path / "dan.png")
    return second


def test_a_new_colleague_is_told_of_the_first_key_by_mark_and_list(studio, first, tmp_path):
    variables = {"OWNMARK_HOME": tmp_path / "new", "MLFLOW_TRACKING_URI": first.tracking_uri}
    for command in (["mark", studio.source, "--to", "dan"], ["list"]):
        done = programs.run("ownmark", *command, cwd=tmp_path, **variables)
        assert done.returncode == 0, done.stderr
        assert done.stderr.count(f"another key ({fingerprint(first)})") == 1


def test_neither_key_clears_the_others_copies(studio, first, colleague, tmp_path):
    acme, dan = studio.copies["acme"].output, tmp_path / "dan.png"
    for vault, own, name, other, leak in [
        (first, acme, "acme", colleague, dan),
        (colleague, dan, "dan", first, acme),
    ]:
        found = vault.verify(own)
        assert named(found) == [name] and fingerprint(other) in found.notes[0]
        for finding in [vault.verify(leak), *vault.verify_each([leak, studio.source], jobs=1)]:
            assert finding.verdict == "inconclusive" and fingerprint(other) in finding.reason
        assert fingerprint(other) in failures(vault)["other keys"]


def test_a_second_key_does_not_clear_the_first_keys_model(lab, spare, tmp_path):
    second = Vault.open(tmp_path / "second", tracking_uri=spare.tracking_uri)
    second.mark(lab.source, "dan", name="digits", data=lab.data, out=tmp_path / "dan.onnx")
    finding = second.verify(lab.b.output)
    assert finding.verdict == "inconclusive" and fingerprint(spare) in finding.reason


def test_colleagues_share_one_key_as_advised(studio, first, tmp_path):
    (tmp_path / "new").mkdir()
    shutil.copy(first.path / "key", tmp_path / "new")
    vault = Vault.open(tmp_path / "new", tracking_uri=first.tracking_uri)
    assert named(vault.verify(studio.copies["acme"].output)) == ["acme"]
    assert vault.verify(studio.source).verdict == "no-match" and failures(vault) == {}


def test_unrelated_owners_go_on_as_advised(studio, first, colleague, tmp_path):
    follow(failures(colleague)["other keys"], tmp_path)
    assert failures(colleague) == {}
    assert colleague.verify(studio.source).verdict == "no-match"
    assert first.verify(studio.source).verdict == "inconclusive"
