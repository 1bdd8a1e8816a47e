"""The vault and its ledger. Whatever is wrong with them, the answer is never `no-match`."""

import base64
import shutil
import sqlite3
from contextlib import closing

import alembic.command
import mlflow
import pytest
from mlflow.store.db.utils import _get_alembic_config
from nets import named

from ownmark import OwnmarkError, Vault
from ownmark.errors import LedgerError, StoreError, VaultError
from ownmark.platform.home import Home
from ownmark.registry.records import Refusal
from ownmark.verifiers.models.targets import load_targets
from ownmark.verifiers.models.trials import labels_of


def ledger_runs(vault):
    client = mlflow.MlflowClient(vault.tracking_uri)
    (ledger,) = client.search_experiments(filter_string="name LIKE 'ownmark-ledger-%'")
    return client, client.search_runs([ledger.experiment_id], order_by=["start_time ASC"])


def test_copies_are_listed_by_recipient_name_and_id(lab):
    assert lab.vault.list() == lab.vault.list(name="digits") == [lab.a, lab.b]
    assert lab.vault.list(to=" clinic-b ") == lab.vault.list(copy=lab.b.copy) == [lab.b]
    assert lab.vault.list(to="x' OR '1'='1") == []


def test_the_key_and_the_store_are_a_complete_backup(lab, spare, tmp_path):
    for name in ("index.db", "ledger.json"):
        (spare.path / name).unlink()
    restored = Vault.open(spare.path.rename(tmp_path / "re stored é"))
    hidden = lab.vault.path.rename(tmp_path / "hidden")
    try:
        assert named(restored.verify(lab.b.output)) == ["clinic-b"]
    finally:
        hidden.rename(lab.vault.path)


def test_a_damaged_index_is_rebuilt(lab, spare):
    (spare.path / "index.db").write_bytes(b"not a database" * 100)
    assert spare.list() == [lab.a, lab.b]


def test_the_index_cannot_rename_a_recipient(lab, spare):
    with closing(sqlite3.connect(spare.path / "index.db")) as index, index:
        index.execute("UPDATE records SET recipient = 'innocent'")
    assert named(spare.verify(lab.b.output)) == ["clinic-b"]


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("pattern", ["entry.json", "entry.sig", "*.sealed"])
@pytest.mark.parametrize("harm", ["edit", "delete"])
def test_a_tampered_record_is_named(lab, spare, pattern, harm, indexed):
    for file in spare.path.rglob(pattern):
        content = file.read_bytes()
        edited = content.replace(b"clinic-b", b"clinic-c") if b"clinic" in content else content[1:]
        file.write_bytes(edited) if harm == "edit" else file.unlink()
    if not indexed:
        (spare.path / "index.db").unlink()
    with pytest.raises(LedgerError, match="tampered|altered" if harm == "edit" else "missing"):
        spare.verify(lab.b.output)


@pytest.mark.parametrize(("position", "forget"), [(0, False), (1, True), (-1, False)])
def test_a_deleted_record_is_missed(lab, spare, position, forget):
    client, runs = ledger_runs(spare)
    assert spare.list()
    client.delete_run(runs[position].info.run_id)
    for name in ("index.db", "ledger.json")[: 1 + forget]:
        (spare.path / name).unlink()
    with pytest.raises(LedgerError, match="records missing"):
        spare.verify(lab.source)
    client.restore_run(runs[position].info.run_id)
    assert spare.verify(lab.source).verdict == "no-match"


def test_a_run_that_was_cut_off_is_no_part_of_the_ledger(lab, spare):
    client, runs = ledger_runs(spare)
    client.create_run(runs[0].info.experiment_id)
    assert spare.list() == [lab.a, lab.b]


def test_two_vaults_of_one_key_write_to_one_ledger(lab, spare, tmp_path):
    (tmp_path / "laptop").mkdir()
    shutil.copy(spare.path / "key", tmp_path / "laptop")
    homes = Home(spare.path, None, None), Home(tmp_path / "laptop", spare.tracking_uri, None)
    subject = {"name": "n", "generation": 1, "source": "s", "scheme": "trigger", "format": 1}
    for home, ledger in [(home, home.ledger()) for home in homes]:
        ledger.append(
            home.key(), [Refusal(**subject, copy_id="", recipient="r", reason=home.path.name)]
        )
    assert [len(home.ledger().find(Refusal)) for home in homes] == [2, 2]


@pytest.mark.parametrize("remembers", [True, False])
def test_a_wrong_key_is_named(lab, spare, remembers):
    (spare.path / "key").write_text("ab" * 32)
    if not remembers:
        (spare.path / "ledger.json").unlink()
    with pytest.raises(OwnmarkError, match="wrong key"):
        spare.verify(lab.b.output)
    with pytest.raises(OwnmarkError, match="wrong key"):
        spare.mark(lab.source, data=lab.data)


def test_a_lost_or_damaged_key_is_never_replaced(lab, spare):
    key = spare.path / "key"
    key.write_text("abc")
    with pytest.raises(VaultError, match="damaged"):
        spare.mark(lab.source, data=lab.data)
    assert key.read_text() == "abc"
    key.unlink()
    with pytest.raises(VaultError, match="restore its key"):
        spare.mark(lab.source, data=lab.data)
    assert not key.exists()


def test_only_marking_makes_a_vault(lab, tmp_path):
    vault = Vault.open(tmp_path / "typo")
    for call in (vault.list, lambda: vault.verify(lab.b.output)):
        with pytest.raises(VaultError, match="has no key"):
            call()
    assert not vault.path.exists()


def test_a_store_without_this_ledger_names_both(lab, spare, vault):
    assert spare.list()
    with pytest.raises(LedgerError) as raised:
        Vault.open(spare.path, tracking_uri=vault.tracking_uri).verify(lab.b.output)
    assert spare.tracking_uri in str(raised.value) and vault.tracking_uri in str(raised.value)


def test_an_unreachable_mlflow_is_named(lab, nobody):
    with pytest.raises(StoreError, match=f"MLflow at {nobody} cannot be reached"):
        Vault.open(lab.vault.path, tracking_uri=nobody).verify(lab.b.output)


def test_an_unknown_name_lists_the_known_ones(lab):
    with pytest.raises(LedgerError, match=r"No copy of digit was issued.*digits"):
        lab.vault.verify(lab.b.output, name="digit")


def test_no_key_pattern_or_label_is_stored_in_clear(lab):
    lab.vault.verify(lab.b.output)
    home = Home(lab.vault.path, None, None)
    key = home.key()
    (target,) = load_targets(key, home.ledger())
    secrets = [key.secret, target.layers.working.inputs[0].tobytes()[:48]]
    secrets += [draw.key(key).secret for draw in target.draws]
    forms = [f for s in secrets for f in (s, s.hex().encode(), base64.b64encode(s)[:-4])]
    forms += [
        str(labels[:20].tolist())[1:-1].encode()
        for labels in labels_of(target, target.layers.working)
    ]
    files = [path for path in home.path.rglob("*") if path.is_file() and path.name != "key"]
    assert {"report.html", "mlflow.db", "entry.json"} <= {path.name for path in files}
    assert not [path for path in files for form in forms if form in path.read_bytes()]


def refusal(number):
    subject = {"name": "n", "generation": 1, "source": "s", "scheme": "trigger", "format": 1}
    return [Refusal(**subject, copy_id=str(number), recipient="r", reason="")]


@pytest.mark.parametrize("harm", ["delete", "untag"])
def test_a_long_ledger_is_listed_from_its_end_and_still_misses_any_entry(vault, monkeypatch, harm):
    monkeypatch.setattr("ownmark.registry.ledger._PAGE", 4)
    home = Home(vault.path, None, None)
    for number in range(14):
        home.ledger(create=True).append(home.key(), refusal(number))
    home.ledger()
    pages, search = [], home.store.client.search_runs
    monkeypatch.setattr(
        home.store.client, "search_runs", lambda *a, **k: pages.append(k) or search(*a, **k)
    )
    assert home.ledger().count(Refusal) == 14 and len(pages) == 1
    client, runs = ledger_runs(vault)
    lost = runs[2].info.run_id
    client.delete_run(lost) if harm == "delete" else client.delete_tag(lost, "ownmark.entry")
    with pytest.raises(LedgerError, match="records missing: 1 "):
        home.ledger()


def test_a_store_from_an_older_mlflow_is_migrated(lab, spare, monkeypatch):
    # As after a release that changes a table and adds none. MLflow mends the other kind itself.
    monkeypatch.setattr("mlflow.store.db.utils._all_tables_exist", lambda _: True)
    config = _get_alembic_config(f"sqlite:///{spare.path / 'mlflow.db'}")
    alembic.command.downgrade(config, "-1")
    assert named(spare.verify(lab.b.output)) == ["clinic-b"]
    assert (spare.path / "mlflow.db.before-upgrade").exists()
