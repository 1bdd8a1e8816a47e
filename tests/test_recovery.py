"""Each kind of damage stops `verify` and `doctor` alike, and the printed advice mends it."""

import os
import random
import re
import shutil
import sqlite3
from contextlib import closing

import alembic.command
import pictures
import pytest
from mlflow.store.db.utils import _get_alembic_config
from nets import named
from recovering import failures, follow

from ownmark import OwnmarkError, Vault
from ownmark.errors import StoreError
from ownmark.platform.home import Home
from ownmark.registry.index import DamagedIndexError
from ownmark.verifiers.images.targets import load_targets


@pytest.fixture
def own(studio, tmp_path):
    """A copy of the studio's vault, in a folder whose name a shell must quote."""
    vault = Vault.open(shutil.copytree(studio.vault.path, tmp_path / "ann's $vault"))
    assert len(vault.list()) == 3
    return vault


@pytest.fixture
def leak(studio):
    return studio.copies["acme"].output


def again(vault):
    """As the next command finds it."""
    return Vault.open(vault.path)


def sql(path, query):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(query).fetchall()


def entries(vault):
    """The client, and the ledger's runs from the oldest on."""
    client = vault._home.store.client
    (ledger,) = client.search_experiments(filter_string="name LIKE 'ownmark-ledger-%'")
    runs = client.search_runs([ledger.experiment_id], order_by=["start_time ASC"])
    return client, [run.info for run in runs]


def advice(vault, leak):
    """The error of `verify`, which `doctor` must give too."""
    with pytest.raises(OwnmarkError) as raised:
        again(vault).verify(leak)
    assert str(raised.value) in failures(again(vault)).values()
    return str(raised.value)


def is_sound(vault, leak):
    return named(again(vault).verify(leak)) == ["acme"] and failures(again(vault)) == {}


def delete_two_runs(vault):
    client, runs = entries(vault)
    for run in (runs[0], runs[-1]):
        client.delete_run(run.run_id)


def delete_a_run_that_the_vault_never_saw(vault):
    client, runs = entries(vault)
    client.delete_run(runs[-1].run_id)
    for name in ("index.db", "ledger.json"):
        (vault.path / name).unlink()


def delete_the_ledger(vault):
    client, runs = entries(vault)
    client.delete_experiment(runs[0].experiment_id)


def rename_the_ledger(vault):
    client, runs = entries(vault)
    client.rename_experiment(runs[0].experiment_id, "old stuff")
    (vault.path / "index.db").unlink()


def rename_and_delete_the_ledger(vault):
    client, runs = entries(vault)
    client.rename_experiment(runs[0].experiment_id, "old 'stuff'")
    client.delete_experiment(runs[0].experiment_id)


def give_the_ledgers_name_to_another(vault):
    client, runs = entries(vault)
    name = client.get_experiment(runs[0].experiment_id).name
    client.rename_experiment(runs[0].experiment_id, "old stuff")
    return client, client.create_experiment(name, (vault.path / "artifacts/new").as_uri())


def delete_the_jobs_experiment(vault):
    client = vault._home.store.client
    client.delete_experiment(client.get_experiment_by_name("ownmark").experiment_id)


def add_a_strangers_entry(vault):
    client, runs = entries(vault)
    client.create_run(runs[0].experiment_id, tags={"ownmark.entry": "0" * 64})


def cut_the_memory(vault):
    os.truncate(vault.path / "ledger.json", 40)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (delete_two_runs, "records missing: 2"),
        (delete_a_run_that_the_vault_never_saw, "records missing: 1"),
        (delete_the_ledger, "was deleted"),
        (rename_the_ledger, "renamed to 'old stuff'"),
        (rename_and_delete_the_ledger, "renamed to .old 'stuff'. and deleted"),
        (give_the_ledgers_name_to_another, "has taken its name"),
        (delete_the_jobs_experiment, "experiment ownmark was deleted"),
        (add_a_strangers_entry, "someone else added"),
        (cut_the_memory, "ledger.json is damaged"),
    ],
)
def test_the_printed_command_mends_it(own, leak, tmp_path, harm, cause):
    harm(own)
    told = advice(own, leak)
    assert re.search(cause, told)
    follow(told, tmp_path)
    assert is_sound(own, leak)


def test_no_command_hides_the_entries_of_an_experiment_that_took_the_name(own, leak):
    client, namesake = give_the_ledgers_name_to_another(own)
    (own.path.parent / "colleague").mkdir()
    shutil.copy(own.path / "key", own.path.parent / "colleague")
    colleague = Vault.open(own.path.parent / "colleague", tracking_uri=own.tracking_uri)
    colleague.mark(pictures.archive(own.path.parent, 1) / "00.png", "dan", out=own.path / "d.png")
    assert client.search_runs([namesake])
    told = advice(own, leak)
    assert "Both hold entries" in told and " with: " not in told


def test_a_ledger_with_no_copy_fails_doctor_as_it_fails_verify(vault, leak):
    vault._home.ledger(create=True)
    with pytest.raises(OwnmarkError, match="is empty"):
        vault.verify(leak)
    assert "holds no copy" in failures(vault)["ledger"]


@pytest.mark.parametrize("harm", ["delete", "alter"])
@pytest.mark.parametrize("pattern", ["key", "mlflow.db", "entry.json", "entry.sig", "*.sealed"])
def test_what_must_be_restored_is_mended_by_its_backup(own, leak, tmp_path, pattern, harm):
    backup = shutil.copytree(own.path, tmp_path / "backup")
    # MLflow keeps a database open for as long as the process lives, so each step has a new folder.
    harmed = Vault.open(shutil.copytree(backup, tmp_path / "harmed"))
    for file in (files := list(harmed.path.rglob(pattern))):
        file.unlink() if harm == "delete" else os.truncate(file, file.stat().st_size // 2)
    told = advice(harmed, leak)
    assert "restore" in told.lower() and " with: " not in told
    for file in files:
        shutil.copy(backup / file.relative_to(harmed.path), file)
    assert is_sound(Vault.open(harmed.path.rename(tmp_path / "mended")), leak)


def test_an_emptied_database_is_not_filled_anew(own, leak):
    os.truncate(own.path / "mlflow.db", 0)
    assert "mlflow.db is damaged" in advice(own, leak)
    assert (own.path / "mlflow.db").stat().st_size == 0


def test_an_older_database_is_accepted_and_later_copies_are_marked_again(
    studio, own, leak, tmp_path
):
    older = shutil.copy(own.path / "mlflow.db", tmp_path / "older.db")
    (late,) = own.mark(studio.source, "late", out=tmp_path / "late.png")
    late_leak = shutil.copy(late.output, tmp_path / "leak.png")
    vault = Vault.open(own.path.rename(tmp_path / "rolled back"))
    shutil.copy(older, vault.path / "mlflow.db")
    told = advice(vault, leak)
    assert "older backup" in told
    follow(told, tmp_path)
    assert is_sound(vault, leak)
    vault.mark(studio.source, "late", out=late.output, force=True)
    assert named(vault.verify(late_leak)) == ["late"]


def test_an_entry_that_later_ones_need_cannot_be_given_up(own, leak):
    client, runs = entries(own)
    client.delete_tag(runs[0].run_id, "ownmark.entry")
    told = advice(own, leak)
    assert "from a backup" in told and " with: " not in told


def test_a_database_outside_the_vault_is_migrated_as_printed(own, leak, tmp_path, monkeypatch):
    monkeypatch.setattr("mlflow.store.db.utils._all_tables_exist", lambda _: True)
    (tmp_path / "laptop").mkdir()
    shutil.copy(own.path / "key", tmp_path / "laptop")
    uri = f"sqlite:///{own.path.rename(tmp_path / 'store') / 'mlflow.db'}"
    alembic.command.downgrade(_get_alembic_config(uri), "-1")
    vault = Vault.open(tmp_path / "laptop", tracking_uri=uri)
    told = failures(vault)["store"]
    assert "older MLflow" in told
    follow(told, tmp_path)
    assert named(vault.verify(leak)) == ["acme"]


def test_a_database_of_a_newer_mlflow_is_left_as_it_is(own, leak, tmp_path):
    vault = Vault.open(own.path.rename(tmp_path / "newer"))
    sql(vault.path / "mlflow.db", "UPDATE alembic_version SET version_num = 'f00f00f00f00'")
    before = (vault.path / "mlflow.db").read_bytes()
    assert "newer MLflow" in advice(vault, leak)
    assert (vault.path / "mlflow.db").read_bytes() == before


def test_a_store_that_cannot_be_written_fails_doctor(own, leak):
    read_only = f"sqlite:///file:{own.path / 'mlflow.db'}?mode=ro&uri=true"
    vault = Vault.open(own.path, tracking_uri=read_only)
    with pytest.raises(StoreError, match="readonly"):
        vault.verify(leak)
    assert "readonly" in failures(vault)["logging"]


def test_artifacts_that_cannot_be_written_fail_doctor(own, leak):
    shutil.rmtree(own.path / "artifacts/ownmark", ignore_errors=True)
    (own.path / "artifacts/ownmark").touch()
    with pytest.raises(StoreError):
        own.verify(leak)
    assert list(failures(own)) == ["logging"]


def test_any_missing_part_of_a_document_fails_doctor(board, tmp_path):
    vault = Vault.open(shutil.copytree(board.vault.path, tmp_path / "vault"))
    parts = sorted(vault.path.rglob("*.sealed"))
    assert len(parts) >= 8
    for part in parts:
        aside = part.rename(tmp_path / "aside")
        assert f"{part} is missing" in failures(vault)["ledger"]
        aside.rename(part)


def test_the_public_key_is_made_again_as_advised(own, leak, tmp_path):
    public = (own.path / "owner.pub").read_text()
    (own.path / "owner.pub").write_text("junk")
    assert failures(own) == {} and (own.path / "owner.pub").read_text() == public
    (own.path / "owner.pub").write_text("ab" * 32)
    follow(failures(own)["key"], tmp_path)
    assert is_sound(own, leak) and (own.path / "owner.pub").read_text() == public


def test_a_key_that_others_could_read_is_closed_as_advised(own, leak, tmp_path):
    (own.path / "key").chmod(0o644)
    told = next(own.doctor()).detail
    follow(told, tmp_path)
    assert failures(own) == {}


def zero_a_page(index, number):
    with index.open("r+b") as file:
        file.seek((number - 1) * 4096)
        file.write(bytes(4096))


def test_an_index_is_rebuilt_whichever_page_of_it_is_lost(studio, own):
    sound, copies = (index := own.path / "index.db").read_bytes(), own.list()
    for page in range(1, len(sound) // 4096 + 1):
        index.write_bytes(sound)
        zero_a_page(index, page)
        assert own.list() == copies and own.list(to="acme") == copies[:1]
    for length in random.Random(0).sample(range(len(sound)), 5):
        index.write_bytes(sound[:length])
        assert own.list() == copies


@pytest.mark.parametrize(
    "harm", ["DELETE FROM records WHERE kind = 'draw'", "DELETE FROM totals", "DROP TABLE memos"]
)
def test_an_index_that_lost_rows_clears_no_leak(own, leak, harm):
    sql(own.path / "index.db", harm)
    assert is_sound(own, leak)


def test_a_large_index_is_rebuilt_by_the_command_after_the_one_that_met_damage(
    own, leak, monkeypatch
):
    monkeypatch.setattr("ownmark.registry.index._CHECKED_BYTES", 0)
    index = own.path / "index.db"
    zero_a_page(index, *sql(index, "SELECT rootpage FROM sqlite_master WHERE name = 'records'")[0])
    with pytest.raises(DamagedIndexError, match="Run the command again"):
        own.list()
    assert is_sound(own, leak)


def test_an_index_that_disagrees_with_the_ledger_fails_doctor(own, leak, tmp_path):
    sql(own.path / "index.db", "UPDATE records SET copy_id = 'f' WHERE kind = 'draw'")
    told = failures(own)["ledger"]
    assert "does not agree" in told
    follow(told, tmp_path)
    assert is_sound(own, leak)


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE memos SET content = zeroblob(60)",
        "UPDATE memos SET through = through + 1",
        "DELETE FROM memos WHERE rowid = 1",
    ],
)
def test_damaged_test_bits_in_the_index_are_derived_again(own, tmp_path, monkeypatch, harm):
    monkeypatch.setattr("ownmark.registry.summaries._STRETCH", 1)
    source = pictures.save(tmp_path / "other.png", pictures.photo(5))
    own.mark(source, "dan", out=tmp_path / "dan.png")

    def roster():
        home = Home(own.path, None, None)
        return load_targets(home.key(), home.ledger())[0].rosters["ring"]

    sound = roster()
    assert len(sound) == 4 and len(sql(own.path / "index.db", "SELECT * FROM memos")) == 2
    sql(own.path / "index.db", harm)
    assert roster() == sound
