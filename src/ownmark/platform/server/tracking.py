"""A real MLflow server inside this process, with the gate, and kept away from the vault."""

import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from mlflow.exceptions import MlflowException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ownmark.errors import StoreError, UsageError
from ownmark.platform.home import KEY_FILE, Home
from ownmark.platform.server import login
from ownmark.registry.plugin import SCHEME
from ownmark.registry.store import Store


def create(home: Home, token: str, with_login: bool) -> FastAPI:
    """MLflow's server reads its settings from the environment, some of them as it is imported."""
    store = home.store
    if not store.uri.startswith(("sqlite", "postgresql", "mysql", "mssql")):
        raise UsageError(
            f"MLFLOW_TRACKING_URI is {store.label}. serve needs a database or a server."
        )
    os.environ.update(
        OWNMARK_HOME=str(home.path),
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        _MLFLOW_SGI_NAME="uvicorn",
        _MLFLOW_SERVER_FILE_STORE=store.uri,
        _MLFLOW_SERVER_REGISTRY_STORE=SCHEME + store.registry_uri.removeprefix(SCHEME),
        _MLFLOW_SERVER_ARTIFACT_ROOT="mlflow-artifacts:/",
        _MLFLOW_SERVER_ARTIFACT_DESTINATION=store.artifacts,
        _MLFLOW_SERVER_SERVE_ARTIFACTS="true",
    )
    from mlflow.server import app, handlers

    handlers.initialize_backend_stores()
    app.before_request(_refuse_local_locations)
    app.before_request(partial(_back_to_the_path, store))
    app.after_request(partial(_through_the_server, f"{store.artifacts}/".encode()))
    if with_login:
        tracking = login.protected(app, home, token)
    else:
        from mlflow.server.fastapi_app import create_fastapi_app

        tracking = create_fastapi_app(app)
    tracking.add_middleware(_WithoutAssistant)
    return tracking


def forbid_key(home: Home) -> None:
    """From now on this process cannot open the key, by whatever path MLflow is led to it."""
    key = home.path / KEY_FILE

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0])
            if os.path.basename(path) == KEY_FILE and Path(path).resolve() == key:  # noqa: PTH119
                raise PermissionError("The server does not read the vault's key.")

    sys.addaudithook(watch)


def _through_the_server(folder: bytes, response: Any) -> Any:
    """The vault's artifacts are paths. A client on another machine would use its own disk's."""
    if response.mimetype == "application/json" and not response.direct_passthrough:
        response.set_data(response.get_data().replace(b'"' + folder, b'"mlflow-artifacts:/'))
    return response


def _back_to_the_path(store: Store) -> None:
    """Undo that in a new version's source, which MLflow checks against its run's own folder."""
    from flask import request

    if not request.path.endswith("/model-versions/create"):
        return
    body: Any = request.get_json(force=True, silent=True)  # Flask hands MLflow this same object
    with suppress(MlflowException, StoreError, LookupError, TypeError, AttributeError):
        if model_id := body.get("model_id"):
            root = store.client.get_logged_model(model_id).artifact_location
        else:
            root = store.client.get_run(body["run_id"]).info.artifact_uri
        if root.startswith(f"{store.artifacts}/"):
            body["source"] = store.reachable(body["source"])


def _refuse_local_locations() -> Any:
    """An experiment that kept its artifacts in the vault would serve it, and let it be written."""
    from flask import request
    from mlflow.utils.uri import is_local_uri

    if not request.path.endswith("/experiments/create"):
        return None
    body = request.get_json(force=True, silent=True)
    asked = (
        [body.get(k) for k in ("artifact_location", "artifactLocation")]
        if isinstance(body, dict)
        else [body]
    )
    if any(each and (not isinstance(body, dict) or is_local_uri(str(each))) for each in asked):
        message = "An experiment's artifact_location cannot be a path on this server. Leave it out."
        return {"error_code": "PERMISSION_DENIED", "message": message}, 403
    return None


class _WithoutAssistant:
    """MLflow's assistant runs commands on this machine, as the user who owns the key."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        blocked = scope["type"] == "http" and "/3.0/mlflow/assistant" in scope["path"]
        refusal = JSONResponse({"detail": "The assistant is off in ownmark serve."}, 403)
        await (refusal if blocked else self._app)(scope, receive, send)
