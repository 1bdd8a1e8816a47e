"""The guide's backup and restore, run as printed, into a new folder with the old one gone."""

import re
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pictures
import programs
import pytest
import sqlalchemy
from mlflow import MlflowClient
from nets import named
from recovering import failures, follow

from ownmark import Vault
from ownmark.errors import StoreError
from ownmark.registry import models

GUIDE = (Path(__file__).parents[1] / "docs" / "vault.md").read_text()
BACK_UP, RESTORE = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
DUMP, LOAD = re.findall(r"```bash\n(.*?)```", GUIDE, re.DOTALL)


def shell(script, folder, **variables):
    done = programs.run("sh", "-ec", script, cwd=folder, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def mark(vault, folder, recipient):
    source = pictures.save(folder / "photo.png", pictures.photo(3))
    return vault.mark(source, recipient, out=folder / f"{recipient}.png", force=True)[0].output


@pytest.fixture(scope="module")
def postgresql():
    with programs.postgresql() as uri:
        yield uri


def test_a_store_inside_the_vault(vault, tmp_path):
    bolt = mark(vault, tmp_path, "bolt")
    shell(BACK_UP, tmp_path, OWNMARK_HOME=vault.path)
    assert (tmp_path / "vault.tgz").stat().st_mode & 0o077 == 0
    leak = shutil.copy(mark(vault, tmp_path, "late"), tmp_path / "leak.png")
    shutil.rmtree(vault.path)
    assert "Every signature holds" in shell(RESTORE, tmp_path)
    restored = Vault.open(tmp_path / "restored")
    assert named(restored.verify(bolt)) == ["bolt"]
    assert not restored.verify(leak).matches
    mark(restored, tmp_path, "late")
    assert named(restored.verify(leak)) == ["late"] and not vault.path.exists()


def test_a_vault_lives_in_folders_whose_names_mean_something_in_a_uri(tmp_path):
    (places := tmp_path / "places").mkdir()
    vault = Vault.open(places / "C# 50%20off?" / "vault")
    bolt = mark(vault, tmp_path, "bolt")
    folder = vault.path.parent
    for name in ("what?", "50%20off", "C#", "100% é"):
        folder = folder.rename(places / name)
        vault = Vault.open(folder / "vault")
        assert named(vault.verify(bolt)) == ["bolt"] and failures(vault) == {}
        assert sqlalchemy.make_url(vault.tracking_uri).database == f"{vault.path}/mlflow.db"
        assert len(Vault.open(vault.path, tracking_uri=vault.tracking_uri).list()) == 1
        assert list(places.iterdir()) == [folder]
    assert vault.tracking_uri == f"sqlite:///{places}/100% é/vault/mlflow.db"


def test_a_released_sqlite_store_outside_the_vault(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "formats/1.zip", tmp_path)
    store = (tmp_path / "vault").rename(tmp_path / "new store")
    (tmp_path / "home").mkdir()
    (store / "key").rename(tmp_path / "home/key").chmod(0o600)
    vault = Vault.open(tmp_path / "home", tracking_uri=f"sqlite:///{store}/mlflow.db")
    assert failures(vault) == {}
    assert named(vault.verify(tmp_path / "ring.jpg")) == ["Clínica ring"]


def test_postgresql(postgresql, tmp_path):
    vault, server = Vault.open(tmp_path / "old_100%", tracking_uri=postgresql), urlsplit(postgresql)
    bolt = mark(vault, tmp_path, "bolt")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/weights").write_text("1 2 3")
    with vault._home.runs.start("register") as run:
        model = models.register(run, tmp_path / "model", "model", "net", {})
    libpq = {"PGHOST": server.hostname, "PGPORT": server.port, "PGUSER": server.username}
    libpq["PGDATABASE"] = server.path[1:]
    shell(
        BACK_UP + DUMP, tmp_path, OWNMARK_HOME=vault.path, MLFLOW_TRACKING_URI=postgresql, **libpq
    )

    # A trial of the backup, beside the vault and on its database, must leave that vault working.
    (tmp_path / "trial").mkdir()
    shutil.copy(tmp_path / "vault.tgz", tmp_path / "trial")
    shell(RESTORE, tmp_path / "trial", MLFLOW_TRACKING_URI=postgresql)
    shutil.rmtree(tmp_path / "trial")
    client = vault._home.store.client
    assert client.get_run(run.id).info.artifact_uri.startswith(vault.path.as_uri())

    shutil.rmtree(vault.path)
    new = server._replace(path="/restored").geturl()
    assert "Every signature holds" in shell(
        LOAD + RESTORE, tmp_path, MLFLOW_TRACKING_URI=new, **libpq
    )
    for uri in (postgresql, new):  # whether the database outlived the vault or not
        home = shutil.copytree(tmp_path / "restored", tmp_path / "kept") if uri != new else None
        restored = Vault.open(home or tmp_path / "restored", tracking_uri=uri)
        assert named(restored.verify(bolt)) == ["bolt"]
        assert named(restored.verify(mark(restored, tmp_path, "late"))) == ["late"]
        location = models.locate(restored._home.store, model)
        assert location.startswith(restored.path.as_uri()) and failures(restored) == {}
    assert not vault.path.exists()


def test_a_released_ledger_on_postgresql(postgresql, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "formats/1.zip", tmp_path)
    database = (tmp_path / "vault/mlflow.db").rename(tmp_path / "frozen.db")
    uri = urlsplit(postgresql)._replace(path="/released").geturl()
    with sqlalchemy.create_engine(postgresql, isolation_level="AUTOCOMMIT").connect() as server:
        server.exec_driver_sql("CREATE DATABASE released")
    MlflowClient(uri)  # makes the tables
    frozen, released = map(sqlalchemy.create_engine, (f"sqlite:///{database}", uri))
    with frozen.connect() as source, released.begin() as target:
        target.exec_driver_sql("DELETE FROM experiments")
        for name in ("experiments", "runs", "tags"):  # their paths are those of a lost folder
            table = sqlalchemy.Table(name, sqlalchemy.MetaData(), autoload_with=frozen)
            target.execute(table.insert(), list(source.execute(table.select()).mappings()))
    (tmp_path / "vault/key").chmod(0o600)
    vault = Vault.open(tmp_path / "vault", tracking_uri=uri)
    assert failures(vault) == {}
    assert named(vault.verify(tmp_path / "ring.jpg")) == ["Clínica ring"]


def test_advice_works_without_printing_the_databases_password(postgresql, tmp_path):
    uri = postgresql.replace("@", ":hunter2@")
    store = Vault.open(tmp_path / "vault", tracking_uri=uri)._home.store
    store.client.delete_experiment(experiment := store.experiment_id("spare"))
    with pytest.raises(StoreError, match="was deleted") as raised:
        store.experiment_id("spare")
    assert "hunter2" not in str(raised.value)
    follow(raised.value, tmp_path, MLFLOW_TRACKING_URI=uri)
    assert store.experiment_id("spare") == experiment
