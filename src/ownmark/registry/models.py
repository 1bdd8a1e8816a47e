"""Registered models, in and out."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.utils.models import get_model_name_and_version

from ownmark.errors import ModelError, UsageError, cause
from ownmark.media.models.base import MLFLOW
from ownmark.registry.records import Issue
from ownmark.registry.runs import Run
from ownmark.registry.store import Store

PREFIX = MLFLOW


def registered_name(uri: str) -> str:
    """The name in an output of the form models:/NAME."""
    name = uri.removeprefix(PREFIX)
    if not uri.startswith(PREFIX) or not name.strip() or set(name) & set("/:@%?#\\"):
        raise UsageError(
            f"{uri!r} cannot name a registered model. Write models:/NAME, with no version "
            "and none of / : @ % ? # \\ in the name."
        )
    return name


def download(store: Store, uri: str, folder: Path) -> Path:
    location = store.reachable(locate(store, uri))
    with _fetching(store, uri):
        return Path(download_artifacts(location, dst_path=str(folder), tracking_uri=store.uri))


def locate(store: Store, uri: str) -> str:
    with _fetching(store, uri):
        location = _locate(store, uri) if uri.startswith(PREFIX) else uri
        if location.startswith("runs:/"):  # MLflow would follow it only through its server
            run_id, _, path = location.removeprefix("runs:/").partition("/")
            root = store.client.get_run(run_id).info.artifact_uri
            return f"{root}/{path}" if store.reachable(root) != root else location
        return location


@contextmanager
def _fetching(store: Store, uri: str) -> Iterator[None]:
    try:
        yield
    except (MlflowException, OSError) as error:
        raise ModelError(f"{uri} cannot be fetched from {store.label}: {cause(error)}") from error


def _locate(store: Store, uri: str) -> str:
    """MLflow would resolve models:/ through its global registry, which may not be ours."""
    if not set(uri.removeprefix(PREFIX)) & set("/@") and not uri.startswith(f"{PREFIX}m-"):
        uri += "/latest"
    *name, number = get_model_name_and_version(store.client, uri)
    if not name:
        return str(store.client.get_logged_model(number).artifact_location)
    location = store.client.get_model_version_download_uri(name[0], number)
    return _locate(store, location) if location.startswith(f"{PREFIX}m-") else location


def register(run: Run, folder: Path, artifact: str, name: str, tags: dict[str, str]) -> str:
    """Upload a packaged model as the next version of `name`, and return that version's URI."""
    client = run.store.client
    with run.store.errors():
        client.log_artifacts(run.id, str(folder), artifact)
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        labels = {f"ownmark.{key}": value for key, value in tags.items()}
        made = client.create_model_version(name, run.artifact_uri(artifact), run.id, labels)
    return f"{PREFIX}{name}/{made.version}"


def version_of(store: Store, issue: Issue) -> str | None:
    """The URI that this copy was registered at, unless its run ended before that."""
    with store.errors():
        made = store.client.search_model_versions(f"run_id = '{issue.run_id}'")
    own = (each for each in made if each.tags.get("ownmark.copy") == issue.copy_id)
    return next((f"{PREFIX}{each.name}/{each.version}" for each in own), None)
