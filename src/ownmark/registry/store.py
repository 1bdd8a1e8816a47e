"""The MLflow store, reached through a client of our own so that no global setting changes."""

import os
import posixpath
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote, urlsplit

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, RunInfo, RunStatus
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from sqlalchemy.exc import SQLAlchemyError

from ownmark.errors import OutputError, StoreError, cause
from ownmark.media.files import write_atomically
from ownmark.media.urls import redacted

_SQLITE = "sqlite:///"
_LOCATION_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


class Store:
    def __init__(self, uri: str | None, home: Path, registry_uri: str | None = None) -> None:
        """Open the store at `uri`, or else the one embedded in the vault at `home`."""
        embedded = home / "mlflow.db"
        uri = uri or f"{_SQLITE}{embedded}"
        self._database = None
        if uri.startswith(_SQLITE) and "?" not in uri:
            self._database = Path(uri.removeprefix(_SQLITE)).resolve()
            uri = f"{_SQLITE}{self._database}"
        self.uri = uri
        self.label = redacted(uri)
        self.embedded = self._database == embedded
        self.served = uri.startswith(("http://", "https://"))
        self.registry_uri = registry_uri or os.environ.get("MLFLOW_REGISTRY_URI") or uri
        # A server on this database keeps what its clients upload there too, unless told otherwise.
        self.artifacts = _artifacts_of(self._database or embedded)
        self._uploads = os.environ.get("_MLFLOW_SERVER_ARTIFACT_DESTINATION") or self.artifacts
        with self.errors():
            if self.served:
                self._knock()
            elif self._database:
                self._prepare(self._database)
            try:
                self.client = MlflowClient(uri, self.registry_uri)
            except MlflowException as error:
                if not (self.embedded and "out-of-date database schema" in str(error)):
                    raise
                _upgrade(embedded)
                self.client = MlflowClient(uri, self.registry_uri)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, OutputError) as error:
            raise StoreError(f"MLflow at {self.label} failed: {cause(error)}") from error

    def find_experiment(self, name: str) -> Experiment | None:
        with self.errors():
            found = self.client.get_experiment_by_name(name)
        if found and found.lifecycle_stage != "active":
            raise StoreError(
                f"The experiment {name} was deleted from {self.label}. Bring it back with: "
                f"mlflow experiments restore --experiment-id {found.experiment_id}"
            )
        return found

    def experiment_id(self, name: str) -> str:
        """Of the experiment with this name, which is made if need be."""
        if found := self.find_experiment(name):
            return str(found.experiment_id)
        # A database alone would put artifacts under whichever folder we happen to be run from.
        direct = self.uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))
        location = f"{self.artifacts}/{name}" if direct else None
        with self.errors():
            try:
                return self.client.create_experiment(name, location)
            except MlflowException:
                if found := self.find_experiment(name):  # another process was quicker
                    return str(found.experiment_id)
                raise

    def reachable(self, location: str) -> str:
        """Without the server, its mlflow-artifacts: locations are read where it keeps them."""
        parts = urlsplit(location)
        if self.served or parts.scheme != "mlflow-artifacts":
            return location
        if ".." in unquote(parts.path).split("/"):
            raise StoreError(f"{location} leads out of the server's artifacts.")
        return f"{self._uploads.rstrip('/')}/{parts.path.strip('/')}"

    def files(self, run: RunInfo) -> ArtifactRepository:
        # Not through the client, whose cache of these would outlive a move of the vault.
        return get_artifact_repository(self.reachable(run.artifact_uri), tracking_uri=self.uri)

    def put(self, run: RunInfo, name: str, content: bytes | Path, *, durably: bool = False) -> None:
        with self.errors(), ExitStack() as stack:
            files = self.files(run)
            local = _folder_of(files)
            folder = local or Path(stack.enter_context(TemporaryDirectory()))
            write_atomically(folder / name, content, replace=True, durably=durably and bool(local))
            if not local:
                files.log_artifact(str(folder / name), posixpath.dirname(name) or None)

    def get(self, run: RunInfo, name: str) -> bytes:
        with self.errors():
            if folder := _folder_of(files := self.files(run)):
                return (folder / name).read_bytes()
            with TemporaryDirectory() as scratch:
                # Not `download_artifacts`, which lists the run and draws a progress bar each time.
                files._download_file(name, str(path := Path(scratch, "file")))
                return path.read_bytes()

    def check(self) -> None:
        with self.errors():
            self.client.search_experiments(max_results=1)
            if self._database:
                with closing(sqlite3.connect(self._database, timeout=60)) as connection:
                    (found,) = connection.execute("PRAGMA quick_check(1)").fetchone()
                if found != "ok":
                    raise StoreError(f"{self._database} is damaged: {found} Restore its backup.")

    def finished(self, run_id: str) -> bool:
        """One that was purged is taken to have been."""
        try:
            return bool(self.client.get_run(run_id).info.status == "FINISHED")
        except MlflowException:
            return True

    def end(self, run_id: str, status: str = "FINISHED") -> None:
        # Not `set_terminated`, which prints a link into the caller's standard output.
        with self.errors():
            self.client._tracking_client.store.update_run_info(
                run_id, RunStatus.from_string(status), int(time.time() * 1000), None
            )

    def _knock(self) -> None:
        """Fail at once if nobody is there. The client itself would retry for minutes."""
        from mlflow.utils.credentials import get_default_host_creds
        from mlflow.utils.rest_utils import http_request

        try:
            http_request(
                get_default_host_creds(self.uri), "/health", "GET", max_retries=0, timeout=10
            )
        except MlflowException as error:
            raise StoreError(
                f"MLflow at {self.label} cannot be reached. "
                "Start the server, or correct MLFLOW_TRACKING_URI."
            ) from error

    def _prepare(self, database: Path) -> None:
        database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(f"{database}.lock"):
            if not database.exists():
                _create(database)
            elif self.embedded:
                _follow_move(database)


def _folder_of(files: ArtifactRepository) -> Path | None:
    return Path(files.artifact_dir) if isinstance(files, LocalArtifactRepository) else None


def _artifacts_of(database: Path) -> str:
    return (database.parent / "artifacts").as_uri()


def _create(database: Path) -> None:
    """Build the tables aside, so that a kill never leaves half a schema."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with TemporaryDirectory(dir=database.parent, prefix=".") as folder:
        fresh = Path(folder, database.name)
        SqlAlchemyStore(f"{_SQLITE}{fresh}", _artifacts_of(database)).engine.dispose()
        fresh.rename(database)


def _upgrade(database: Path) -> None:
    """A newer MLflow refuses older tables. They are migrated aside, and the old file is kept."""
    from mlflow.store.db.utils import _upgrade_db, create_sqlalchemy_engine

    with FileLock(f"{database}.lock"), TemporaryDirectory(dir=database.parent, prefix=".") as aside:
        fresh = Path(shutil.copy(database, aside))
        _upgrade_db(engine := create_sqlalchemy_engine(f"{_SQLITE}{fresh}"))
        engine.dispose()
        shutil.copy(database, f"{database}.before-upgrade")
        # Into the same file, which MLflow's pool of connections has open.
        with closing(sqlite3.connect(fresh)) as new, closing(sqlite3.connect(database)) as old:
            new.backup(old)


def _follow_move(database: Path) -> None:
    """MLflow stores absolute paths. After a vault is moved or restored, point them at its files."""
    here = _artifacts_of(database)
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        row: Any = connection.execute(query).fetchone()
        before = row[0].removesuffix("/0") if row else here
        if before == here or not before.endswith("/artifacts"):
            return
        for table, columns in _LOCATION_COLUMNS.items():
            for column in columns:
                update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                connection.execute(update, (f"{before}/", f"{here}/"))
