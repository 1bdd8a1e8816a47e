"""MLflow's SQL registry, asking the gate before each promotion."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore

from ownmark.errors import OwnmarkError
from ownmark.registry import folders, versions
from ownmark.registry.gate import Gate
from ownmark.registry.ledger import Ledger
from ownmark.registry.policy import Policy
from ownmark.registry.store import Store


class GatedStore(SqlAlchemyStore):
    """Only promotions cost anything more."""

    def create_model_version(self, *args: Any, **kwargs: Any) -> Any:
        version = super().create_model_version(*args, **kwargs)
        with suppress(OSError):
            (folders.vault_folder(None) / folders.WAKE_FILE).touch()
        return version

    def set_registered_model_alias(self, name: str, alias: str, version: Any) -> Any:
        self._guard(name, version, name, lambda policy, _: policy.gate.guards_alias(alias))
        return super().set_registered_model_alias(name, alias, version)

    def transition_model_version_stage(
        self, name: str, version: Any, stage: str, archive_existing_versions: bool
    ) -> Any:
        self._guard(name, version, name, lambda policy, _: policy.gate.guards_stage(stage))
        return super().transition_model_version_stage(
            name, version, stage, archive_existing_versions
        )

    def rename_registered_model(self, name: str, new_name: str) -> Any:
        """It would carry promoted versions to a name that they were not judged under."""

        def promoted(policy: Policy, version: ModelVersion) -> bool:
            aliased = any(map(policy.gate.guards_alias, version.aliases))
            return aliased or policy.gate.guards_stage(version.current_stage or "")

        for number in self._aliased_or_staged(name):
            self._guard(name, number, new_name, promoted)
        return super().rename_registered_model(name, new_name)

    def _guard(
        self, name: str, number: Any, under: str, guarded: Callable[[Policy, ModelVersion], bool]
    ) -> None:
        version, home = self.get_model_version(name, number), folders.vault_folder(None)
        if versions.is_prompt(version):
            return
        try:
            if not guarded(policy := Policy.of(home), version):
                return
            gate = Gate(self._store, Ledger(self._store, folders.owner_of(home), home), policy)
            # Some databases take a name in any case, so the stored one is judged.
            decision = gate.decide(version, None if under == name else under, policy.gate.wait)
            fault = None if decision.state == "pass" else decision.reason
        except OwnmarkError as error:
            fault = f"It cannot be checked. {error}"
        # The wait is long enough for a version to be deleted, and another to take its number.
        now = self.get_model_version(name, number)
        if not fault and now.creation_timestamp != version.creation_timestamp:
            fault = "It was replaced while it was being checked. Try again."
        if fault:
            message = f"Ownmark refuses to promote {under} version {number}. {fault}"
            raise MlflowException(message, error_code=PERMISSION_DENIED)

    def _aliased_or_staged(self, name: str) -> set[int]:
        from mlflow.store.model_registry.dbmodels.models import SqlModelVersion as Row

        with self.ManagedSessionMaker() as session:
            rows = session.query(Row.version, Row.current_stage).filter(Row.name == name).all()
        staged = {number for number, stage in rows if stage not in ("None", "Deleted_Internal")}
        return staged | {int(each) for each in self.get_registered_model(name).aliases.values()}

    @cached_property
    def _store(self) -> Store:
        tracking = os.environ.get("_MLFLOW_SERVER_FILE_STORE") or self.db_uri
        return Store(tracking, folders.vault_folder(None), registry_uri=self.db_uri)
