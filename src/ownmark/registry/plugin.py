"""The gate as an MLflow plug-in: mlflow server --registry-store-uri gate+sqlite:///mlflow.db

OWNMARK_HOME names a folder with owner.pub and policy.toml. The key need not be there. MLflow
imports this module in every program that uses it, so it imports nothing until it is asked.
"""

import os
from typing import Any

SCHEME = "gate+"


def build(store_uri: str) -> Any:
    from mlflow.exceptions import MlflowException

    from ownmark.registry.gated_store import GatedStore

    if os.environ.get("MLFLOW_ENABLE_WORKSPACES", "").lower() in ("true", "1"):
        raise MlflowException("Ownmark's gate does not support workspaces.")
    return GatedStore(store_uri.removeprefix(SCHEME))
