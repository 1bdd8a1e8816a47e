"""The MLflow store, reached through a client of our own so that no global setting changes."""

import os
import posixpath
import shlex
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ParamSpec, TypeVar, cast
from urllib.parse import unquote, urlsplit

from mlflow import MlflowClient
from mlflow.entities import Experiment, RunInfo, RunStatus, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.utils.file_utils import local_file_uri_to_path
from requests import HTTPError
from sqlalchemy.exc import SQLAlchemyError

from ownmark.errors import MissingArtifactError, OutputError, StoreError, cause
from ownmark.media.files import write_atomically
from ownmark.media.urls import redacted
from ownmark.registry import database, privacy
from ownmark.registry.connection import WatchedClient, connect

P = ParamSpec("P")
T = TypeVar("T")

LEDGER_PREFIX = "ownmark-ledger-"
"""With a key's fingerprint, it names the experiment that is that key's ledger."""

_MLFLOW = (sys.executable, "-m", "mlflow")  # the program itself may not be on the PATH
_DATABASE_SERVERS = ("postgresql", "mysql", "mssql")
_SIGNS_OF_DAMAGE = ("file is not a database", "disk image is malformed", "malformed database")


class Store:
    def __init__(self, uri: str | None, home: Path, registry_uri: str | None = None) -> None:
        """Open the store at `uri`, or else the one embedded in the vault at `home`."""
        embedded = home / "mlflow.db"
        uri = uri or database.sqlite_uri(embedded)
        self._database = database.sqlite_file(uri)
        if self._database:
            uri = database.sqlite_uri(self._database)
        self.uri, self._home = uri, home
        self.label = redacted(uri)
        self.embedded = self._database == embedded
        self.served = uri.startswith(("http://", "https://"))
        self.registry_uri = registry_uri or os.environ.get("MLFLOW_REGISTRY_URI") or uri
        # A server on this database keeps what its clients upload there too, unless told otherwise.
        self.artifacts = database.artifacts_beside(self._database or embedded)
        self._uploads = os.environ.get("_MLFLOW_SERVER_ARTIFACT_DESTINATION") or self.artifacts
        self._direct = uri.startswith(("sqlite", *_DATABASE_SERVERS))
        with self.errors():
            remote = self.served or uri.startswith(_DATABASE_SERVERS)
            self._connection = connect(uri) if remote else None
            if self._database:
                database.prepare(self._database, private=self.embedded)
            self.client = self._open_client()
            if self._connection:
                self.client = cast(MlflowClient, WatchedClient(self.client, self._connection))
            if before := self._former_artifacts():
                engine = self.client._tracking_client.store.engine
                database.move_locations(engine, before, self.artifacts)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, OutputError) as error:
            if self._database and any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
                raise StoreError(
                    f"{self._database} is damaged. Restore it from its backup. {cause(error)}"
                ) from error
            raise StoreError(f"MLflow at {self.label} failed: {cause(error)}") from error

    def watched(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call what uses the store without `client`, and give up as soon as the client would."""
        if self._connection:
            return self._connection.call(function, *args, **kwargs)
        return function(*args, **kwargs)

    def command(self, *arguments: str) -> str:
        """The shell command that runs MLflow's own command line on this store, from any folder."""
        mlflow = shlex.join([*_MLFLOW, *arguments])
        return f"env MLFLOW_TRACKING_URI={self._uri_for_shell()} {mlflow}"

    def find_experiment(self, name: str) -> Experiment | None:
        with self.errors():
            found = self.client.get_experiment_by_name(name)
        if found and found.lifecycle_stage != "active":
            restore = self.command("experiments", "restore", "--experiment-id", found.experiment_id)
            raise StoreError(
                f"The experiment {name} was deleted from {self.label}. "
                f"Bring it back with: {restore}"
            )
        return found

    def experiments(self, filter_string: str | None = None) -> Iterator[Experiment]:
        """Deleted ones are among them."""
        token = None
        while True:
            with self.errors():
                page = self.client.search_experiments(
                    ViewType.ALL, filter_string=filter_string, page_token=token
                )
            yield from page
            if not (token := page.token):
                return

    def experiment_id(self, name: str) -> str:
        """Of the experiment with this name, which is made if need be."""
        if found := self.find_experiment(name):
            return str(found.experiment_id)
        # A database alone would put artifacts under whichever folder we happen to be run from.
        location = f"{self.artifacts}/{name}" if self._direct else None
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
        with self.errors():
            if not (folder := _folder_of(files := self.files(run))):
                with TemporaryDirectory() as scratch:
                    path = Path(scratch, name)
                    write_atomically(path, content, replace=True, durably=False)
                    self.watched(files.log_artifact, str(path), posixpath.dirname(name) or None)
                return
            if private := folder.is_relative_to(self._home):
                privacy.make_folder((folder / name).parent)
            write_atomically(folder / name, content, replace=True, durably=durably)
            if private:
                (folder / name).chmod(privacy.PRIVATE_FILE)

    def get(self, run: RunInfo, name: str) -> bytes:
        """Only a file that is known to be absent raises `MissingArtifactError`."""
        absent = MissingArtifactError(f"{self.place_of(run, name)} is missing.")
        with self.errors():
            if folder := _folder_of(files := self.files(run)):
                try:
                    return (folder / name).read_bytes()
                except (FileNotFoundError, NotADirectoryError):
                    raise absent from None
            with TemporaryDirectory() as scratch:
                try:
                    # Not `download_artifacts`, which lists the run and draws a bar each time.
                    self.watched(files._download_file, name, str(path := Path(scratch, "file")))
                except HTTPError as error:
                    if error.response is not None and error.response.status_code == 404:
                        raise absent from None
                    raise
                return path.read_bytes()

    def place_of(self, run: RunInfo, name: str) -> str:
        """Where a run's file is, for a person: a path, or else a URI."""
        uri = f"{self.reachable(run.artifact_uri)}/{name}"
        return str(local_file_uri_to_path(uri)) if uri.startswith("file:") else redacted(uri)

    def check(self) -> None:
        with self.errors():
            self.client.search_experiments(max_results=1)
            if self._database:
                database.check(self._database)

    def finished(self, run_id: str) -> bool:
        """One that was purged is taken to have been."""
        try:
            return bool(self.client.get_run(run_id).info.status == "FINISHED")
        except MlflowException:
            return True

    def end(self, run_id: str, status: str = "FINISHED") -> None:
        # Not `set_terminated`, which prints a link into the caller's standard output.
        update, now = self.client._tracking_client.store.update_run_info, int(time.time() * 1000)
        with self.errors():
            self.watched(update, run_id, RunStatus.from_string(status), now, None)

    def _uri_for_shell(self) -> str:
        """One that may hold a secret is never printed: the shell takes it from the variable."""
        parts = urlsplit(self.uri)
        plain = self.label == self.uri or (self._direct and not (parts.password or parts.query))
        return shlex.quote(self.uri) if plain else '"${MLFLOW_TRACKING_URI:?}"'

    def _open_client(self) -> MlflowClient:
        try:
            return MlflowClient(self.uri, self.registry_uri)
        except MlflowException as error:
            if "out-of-date database schema" not in str(error):
                raise
        if database.is_from_newer_mlflow(self.uri):
            raise StoreError(
                f"{self.label} was written by a newer MLflow than this one. Upgrade MLflow with: "
                + shlex.join([sys.executable, "-m", "pip", "install", "--upgrade", "mlflow"])
            )
        if not (self.embedded and self._database):
            raise StoreError(
                f"{self.label} has the tables of an older MLflow. Back it up, and then migrate "
                f"it with: {shlex.join([*_MLFLOW, 'db', 'upgrade'])} {self._uri_for_shell()}"
            )
        database.upgrade(self._database)
        return MlflowClient(self.uri, self.registry_uri)

    def _former_artifacts(self) -> str | None:
        """Where the database has our artifacts, if they were moved or restored from there."""
        here = Path(local_file_uri_to_path(self.artifacts))
        names = ["Default"] if self.embedded else []
        if self._direct:
            names += [each.name for each in here.glob(f"{LEDGER_PREFIX}*") if any(each.glob("*"))]
        for experiment in filter(None, map(self.client.get_experiment_by_name, names)):
            location: str = experiment.artifact_location
            before = posixpath.dirname(location)
            if before == self.artifacts:
                return None
            if before.startswith("file:") and before.endswith("/artifacts"):
                # A SQLite file came along with the folder. A database server may still be in use
                # by the vault that this one was copied from, and must go on working for it.
                there, runs = Path(local_file_uri_to_path(location)), here / experiment.name
                in_use = not self._database and any(
                    (there / run.name).is_dir() for run in runs.iterdir()
                )
                return None if in_use else before
        return None


def _folder_of(files: ArtifactRepository) -> Path | None:
    return Path(files.artifact_dir) if isinstance(files, LocalArtifactRepository) else None
