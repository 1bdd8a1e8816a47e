"""MLflow's basic authentication, set up so that a user reads only what was granted."""

import hashlib
import io
import os
from collections.abc import Callable
from configparser import ConfigParser
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from flask import Flask, Response

from ownmark.media.files import write_atomically
from ownmark.platform.home import Home
from ownmark.platform.server import guards
from ownmark.registry.database import sqlite_uri
from ownmark.registry.models import MAKER_TAG
from ownmark.registry.runs import EXPERIMENT
from ownmark.registry.store import LEDGER_PREFIX, Store

ADMIN = "admin"
_SETTINGS_FILE = "auth.ini"


def protected(app: Flask, home: Home, token: str) -> FastAPI:
    """The server behind a login. Each new token becomes the administrator's password."""
    path = home.path / _SETTINGS_FILE
    settings = _settings(path)
    _save(settings, path)
    os.environ.setdefault("MLFLOW_AUTH_CONFIG_PATH", str(path))
    os.environ.setdefault("MLFLOW_FLASK_SERVER_SECRET_KEY", guards.hook_secret(f"flask {token}"))
    password = os.environ.setdefault("MLFLOW_AUTH_ADMIN_PASSWORD", token)
    from mlflow.server import auth  # It reads those variables as it is imported.

    server: FastAPI = auth.create_app(app)
    # A password that the administrator has chosen stays until the token changes.
    digest = hashlib.sha256(token.encode()).hexdigest()
    if settings.get("ownmark", "token_sha256", fallback=None) != digest:
        auth.store.update_user(auth.auth_config.admin_username or ADMIN, password=password)
        settings["ownmark"] = {"token_sha256": digest}
        _save(settings, path)

    app.before_request(_reserve_experiment_names)
    app.before_request(_protect_maker_tag)
    app.after_request(partial(_record_maker, home.store))
    by_number = auth._experiment_id_from_canonical_proxy_path
    auth._experiment_id_from_canonical_proxy_path = partial(_experiment_of, home.store, by_number)
    return server


def _settings(path: Path) -> ConfigParser:
    """Whatever the file said, nothing is readable by default, and the users move with the vault."""
    settings = ConfigParser()
    settings["mlflow"] = {"admin_username": ADMIN, "auth_cache_ttl_seconds": "30"}
    settings.read(path)
    own = settings["mlflow"]
    own["default_permission"] = "NO_PERMISSIONS"
    if own.get("database_uri", "/auth.db").endswith("/auth.db"):
        own["database_uri"] = sqlite_uri(path.with_name("auth.db")).replace("%", "%%")
    return settings


def _save(settings: ConfigParser, path: Path) -> None:
    settings.write(text := io.StringIO())
    write_atomically(path, text.getvalue().encode(), replace=True, mode=0o600)


def _reserve_experiment_names() -> Any:
    """Whoever makes an experiment may read it, and the vault puts its copies into one by name."""
    from flask import request
    from mlflow.protos.service_pb2 import CreateExperiment, UpdateExperiment
    from mlflow.server.auth import sender_is_admin
    from mlflow.server.handlers import _get_request_message

    if request.path.endswith("/experiments/create"):
        name = _get_request_message(CreateExperiment()).name
    elif request.path.endswith("/experiments/update"):
        name = _get_request_message(UpdateExperiment()).new_name
    else:
        return None
    folded = name.strip().casefold()
    if (folded == EXPERIMENT or folded.startswith(LEDGER_PREFIX)) and not sender_is_admin():
        return _denied(f"The name {name} is Ownmark's. Only an administrator can use it.")
    return None


def _record_maker(store: Store, response: Response) -> Response:
    """Whoever makes a registered model may read it, so `mark` must know that it was not us."""
    from flask import request
    from mlflow.server.auth import authenticate_request, sender_is_admin

    made = request.path.endswith("/registered-models/create") and response.status_code == 200
    if made and not sender_is_admin():
        name = response.get_json()["registered_model"]["name"]
        maker: Any = authenticate_request()  # never a refusal, since the model was made
        store.client.set_registered_model_tag(name, MAKER_TAG, maker.username)
    return response


def _protect_maker_tag() -> Any:
    from flask import request
    from mlflow.protos.model_registry_pb2 import DeleteRegisteredModelTag, SetRegisteredModelTag
    from mlflow.server.auth import sender_is_admin
    from mlflow.server.handlers import _get_request_message

    if request.path.endswith("/registered-models/set-tag"):
        key = _get_request_message(SetRegisteredModelTag()).key
    elif request.path.endswith("/registered-models/delete-tag"):
        key = _get_request_message(DeleteRegisteredModelTag()).key
    else:
        return None
    if key.strip().casefold() == MAKER_TAG and not sender_is_admin():
        return _denied(f"Only an administrator can change the tag {MAKER_TAG}.")
    return None


def _denied(message: str) -> tuple[dict[str, str], int]:
    return {"error_code": "PERMISSION_DENIED", "message": message}, 403


def _experiment_of(store: Store, by_number: Callable[[str], str | None], path: str) -> str | None:
    """The experiment whose grants govern an artifact's path.

    MLflow knows a folder that is named by an experiment's id. The vault's are named by its name.
    """
    if found := by_number(path):
        return found
    folder = path.strip("/").partition("/")[0]
    named = store.client.get_experiment_by_name(folder) if folder else None
    own = named and named.artifact_location == f"{store.artifacts}/{folder}"
    return str(named.experiment_id) if named and own else None
