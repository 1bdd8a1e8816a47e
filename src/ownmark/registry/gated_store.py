"""MLflow's SQL registry, asking the gate before each promotion."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore

from ownmark.errors import OwnmarkError
from ownmark.registry import folders, versions
from ownmark.registry.gate import Gate
from ownmark.registry.ledger import Ledger
from ownmark.registry.policy import GateRules, Policy
from ownmark.registry.store import Store


class GatedStore(SqlAlchemyStore):
    """Only promotions cost anything more."""

    def create_model_version(self, *args: Any, **kwargs: Any) -> Any:
        version = super().create_model_version(*args, **kwargs)
        with suppress(OSError):
            (self._home / folders.WAKE_FILE).touch()
        return version

    def set_registered_model_alias(self, name: str, alias: str, version: Any) -> Any:
        self._guard(name, version, lambda rules: rules.guards_alias(alias))
        return super().set_registered_model_alias(name, alias, version)

    def transition_model_version_stage(
        self, name: str, version: Any, stage: str, archive_existing_versions: bool
    ) -> Any:
        self._guard(name, version, lambda rules: rules.guards_stage(stage))
        return super().transition_model_version_stage(
            name, version, stage, archive_existing_versions
        )

    def rename_registered_model(self, name: str, new_name: str) -> Any:
        """It would carry promoted versions to a name that they were not judged under."""

        def promoted(version: ModelVersion, rules: GateRules) -> bool:
            aliased = any(map(rules.guards_alias, version.aliases))
            return aliased or rules.guards_stage(version.current_stage or "")

        for number in self._aliased_or_staged(name):
            self._guard(
                name, number, partial(promoted, self.get_model_version(name, number)), new_name
            )
        return super().rename_registered_model(name, new_name)

    def _guard(
        self, name: str, number: Any, guarded: Callable[[GateRules], bool], under: str | None = None
    ) -> None:
        try:
            policy = Policy.of(self._home)
            fault = self._fault(name, number, under, policy) if guarded(policy.gate) else None
        except OwnmarkError as error:
            fault = f"It cannot be checked. {error}"
        if fault:
            message = f"Ownmark refuses to promote {under or name} version {number}. {fault}"
            raise MlflowException(message, error_code=PERMISSION_DENIED)

    def _fault(self, name: str, number: Any, under: str | None, policy: Policy) -> str | None:
        if versions.is_prompt(version := self.get_model_version(name, number)):
            return None
        ledger = Ledger(self._store, folders.owner_of(self._home), self._home)
        decision = Gate(self._store, ledger, policy).decide(version, under, policy.gate.wait)
        # The wait is long enough for a version to be deleted, and another to take its number.
        if self.get_model_version(name, number).creation_timestamp != version.creation_timestamp:
            return "It was replaced while it was being checked. Try again."
        return None if decision.state == "pass" else decision.reason

    def _aliased_or_staged(self, name: str) -> set[int]:
        from mlflow.store.model_registry.dbmodels.models import SqlModelVersion as Row

        with self.ManagedSessionMaker() as session:
            rows = session.query(Row.version, Row.current_stage).filter(Row.name == name).all()
        staged = {number for number, stage in rows if stage not in ("None", "Deleted_Internal")}
        return staged | {int(each) for each in self.get_registered_model(name).aliases.values()}

    @cached_property
    def _home(self) -> Path:
        return folders.vault_folder(None)

    @cached_property
    def _store(self) -> Store:
        tracking = os.environ.get("_MLFLOW_SERVER_FILE_STORE") or self.db_uri
        return Store(tracking, self._home, registry_uri=self.db_uri)
