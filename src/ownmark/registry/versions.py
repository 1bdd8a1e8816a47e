"""Model versions that anybody may have uploaded, and their files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from ownmark.errors import ModelError, UsageError, cause
from ownmark.media.files import scratch_folder
from ownmark.registry import models
from ownmark.registry.policy import Policy
from ownmark.registry.store import Store

_PROMPT_SOURCES = ("dummy-source", "prompt-template")
_NAMING_A_HOST = ("http", "https", "mlflow-artifacts", "ftp", "sftp", "hdfs")


def is_prompt(version: ModelVersion) -> bool:
    """By its having no files. The tag that also says so can be put on a model."""
    return version.source in _PROMPT_SOURCES


def find(store: Store, uri: str) -> ModelVersion:
    if not uri.startswith(models.PREFIX) or not models.split_uri(uri)[1]:
        raise UsageError(
            f"{uri} is not a model version. Write models:/NAME/1 or models:/NAME@ALIAS."
        )
    try:
        return models.version_at(store, uri)
    except MlflowException as error:
        raise ModelError(f"{uri} is not in {store.label}: {cause(error)}") from error


def get(store: Store, name: str, number: int | str) -> ModelVersion:
    try:
        return store.client.get_model_version(name, str(number))
    except MlflowException as error:
        raise ModelError(
            f"Version {number} of {name} is not in {store.label}: {cause(error)}"
        ) from error


def _check_location(store: Store, version: ModelVersion, policy: Policy) -> None:
    """An upload may name any host as the place of its files."""
    location = models.locate(store, version)
    parts = urlsplit(location)
    if parts.scheme in _NAMING_A_HOST and parts.netloc not in ("", urlsplit(store.uri).netloc):
        policy.check_host(location)


@contextmanager
def fetched(store: Store, version: ModelVersion, policy: Policy) -> Iterator[Path]:
    """A private copy, so that the files which are hashed are the files which are tested."""
    _check_location(store, version, policy)
    with scratch_folder() as scratch:
        yield models.download(store, version, scratch)
