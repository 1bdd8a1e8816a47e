"""Model versions that anybody may have uploaded: their files, and what they claim to take."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from ownmark.errors import ModelError, UsageError, cause
from ownmark.media.files import scratch_folder
from ownmark.media.models.files import MANIFEST
from ownmark.registry import models
from ownmark.registry.ledger import Ledger
from ownmark.registry.policy import Policy
from ownmark.registry.store import Store
from ownmark.schemes import schemes_of

_PROMPT_SOURCES = ("dummy-source", "prompt-template")
_NAMING_A_HOST = ("http", "https", "mlflow-artifacts", "ftp", "sftp", "hdfs")
_SCALARS = ("integer", "long", "float", "double", "boolean", "string", "datetime")
_LEAST_PIXELS = 64
_MAX_MANIFEST_BYTES = 1 << 20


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


def might_fit(path: Path, ledger: Ledger) -> bool:
    """False only where its signature rules out images, and the tables of marked models."""
    issues = (issue for each in schemes_of("model") for issue in ledger.listed(scheme=each))
    widths = {issue.quality.get("columns") for issue in issues}
    try:
        with (path / MANIFEST).open("rb") as file:
            inputs = json.loads(
                yaml.safe_load(file.read(_MAX_MANIFEST_BYTES))["signature"]["inputs"]
            )
        if all(each["type"] in _SCALARS for each in inputs):
            return len(inputs) >= _LEAST_PIXELS or len(inputs) in (0, *widths)
        shapes = [each["tensor-spec"]["shape"][1:] for each in inputs]
        return sum(map(prod, shapes)) in widths or any(
            min(sizes, default=1) < 0 or prod(sizes) >= _LEAST_PIXELS for sizes in shapes
        )
    except (OSError, yaml.YAMLError, ValueError, LookupError, TypeError, RecursionError):
        return True
