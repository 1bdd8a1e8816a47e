"""One store with several keys. No vault clears a copy that another key issued."""

import shutil

import pytest

from ownmark import Vault
from ownmark.errors import VaultError
from ownmark.platform.home import Home
from ownmark.registry.other_keys import EXPERIMENT_PREFIX, UNRELATED_FILE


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
    experiment = client.get_experiment_by_name(EXPERIMENT_PREFIX + fingerprint(first))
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
