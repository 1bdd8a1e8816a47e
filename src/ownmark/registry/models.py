"""Registered models, in and out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from ownmark.errors import ModelError, OutputError, UsageError, cause
from ownmark.media.models.base import MLFLOW
from ownmark.registry.records import Issue
from ownmark.registry.runs import Run
from ownmark.registry.store import Store

PREFIX = MLFLOW
MAKER_TAG = "ownmark.maker"
"""Under logins, the server gives it to a registered model that no administrator made."""


def registered_name(uri: str) -> str:
    """The name in an output of the form models:/NAME."""
    name = uri.removeprefix(PREFIX)
    if not uri.startswith(PREFIX) or not name.strip() or set(name) & set("/:@%?#\\"):
        raise UsageError(
            f"{uri!r} cannot name a registered model. Write models:/NAME, with no version "
            "and none of / : @ % ? # \\ in the name."
        )
    return name


def split_uri(uri: str) -> tuple[str, str]:
    """The name in a models:/ URI, and the rest of it: /1, /Production, @alias or nothing.

    MLflow reads such a URI as a URL, and so takes models:/a@b?/1 for the alias b of the model a.
    A name may hold any character but a slash or a colon, so here it is taken as it stands.
    """
    path = uri.removeprefix(PREFIX).lstrip("/")
    name, mark, rest = path.rpartition("/" if "/" in path else "@")
    return (name, mark + rest) if mark else (path, "")


def version_at(store: Store, uri: str) -> ModelVersion:
    """The version that a user's URI means. From there on, go by its name and number."""
    name, rest = split_uri(uri)
    client = store.client._get_registry_client()  # The outer one warns that stages will go.
    if rest.startswith("@"):
        number = client.get_model_version_by_alias(name, rest[1:]).version
    elif (stage := rest[1:] if rest else "latest").isdecimal():
        number = stage
    elif latest := client.get_latest_versions(name, None if stage.lower() == "latest" else [stage]):
        number = max(int(each.version) for each in latest)
    else:
        raise MlflowException(f"{name} has no version at {stage}.")
    return store.client.get_model_version(name, str(number))


def uri_of(version: ModelVersion) -> str:
    """To show and to record."""
    return f"{PREFIX}{version.name}/{version.version}"


def download(store: Store, model: str | ModelVersion, folder: Path) -> Path:
    location = store.reachable(locate(store, model))
    with _fetching(store, model):
        places = {"dst_path": str(folder), "tracking_uri": store.uri}
        return Path(store.watched(download_artifacts, location, **places))


def locate(store: Store, model: str | ModelVersion) -> str:
    """MLflow would resolve models:/ through its global registry, which may not be ours."""
    with _fetching(store, model):
        if isinstance(model, ModelVersion):
            location = store.client.get_model_version_download_uri(model.name, model.version)
        else:
            location = model
        if location.startswith(PREFIX):
            name, rest = split_uri(location)
            if not rest and name.startswith("m-"):
                return str(store.client.get_logged_model(name).artifact_location)
            return locate(store, version_at(store, location))
        if location.startswith("runs:/"):  # MLflow would follow it only through its server
            run_id, _, path = location.removeprefix("runs:/").partition("/")
            root = store.client.get_run(run_id).info.artifact_uri
            return f"{root}/{path}" if store.reachable(root) != root else location
        return location


@contextmanager
def _fetching(store: Store, model: str | ModelVersion) -> Iterator[None]:
    try:
        yield
    except (MlflowException, OSError) as error:
        uri = model if isinstance(model, str) else uri_of(model)
        raise ModelError(f"{uri} cannot be fetched from {store.label}: {cause(error)}") from error


def register(run: Run, folder: Path, artifact: str, name: str, tags: dict[str, str]) -> str:
    """Upload a packaged model as the next version of `name`, and return that version's URI."""
    client = run.store.client
    with run.store.errors():
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        maker = client.get_registered_model(name).tags.get(MAKER_TAG)
    if maker not in (None, os.environ.get("MLFLOW_TRACKING_USERNAME")):
        raise OutputError(
            f"{PREFIX}{name} was made by the user {maker}, who could read this version. "
            f"Choose another --out, or have an administrator delete its tag {MAKER_TAG}."
        )
    with run.store.errors():
        client.log_artifacts(run.id, str(folder), artifact)
        labels = {f"ownmark.{key}": value for key, value in tags.items()}
        made = client.create_model_version(name, run.artifact_uri(artifact), run.id, labels)
    return uri_of(made)


def version_of(store: Store, issue: Issue) -> str | None:
    """The URI that this copy was registered at, unless its run ended before that."""
    with store.errors():
        made = store.client.search_model_versions(f"run_id = '{issue.run_id}'")
    own = (each for each in made if each.tags.get("ownmark.copy") == issue.copy_id)
    return next(map(uri_of, own), None)
