"""The run that each training, marking and verification is logged in."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mlflow.entities import Metric, Param, RunTag
from mlflow.entities import Run as MlflowRun
from mlflow.utils.mlflow_tags import MLFLOW_LOGGED_ARTIFACTS

from ownmark.errors import StoreError
from ownmark.registry.store import Store

EXPERIMENT = "ownmark"


@dataclass(frozen=True)
class Run:
    store: Store
    _run: MlflowRun

    @property
    def id(self) -> str:
        return str(self._run.info.run_id)

    def artifact_uri(self, name: str) -> str:
        return f"{self._run.info.artifact_uri}/{name}"

    def link(self, artifact: str) -> str:
        """Where a person opens an artifact: a page of the server, or else a file."""
        if self.store.served:
            page = f"experiments/{self._run.info.experiment_id}/runs/{self.id}/artifacts/{artifact}"
            return f"{self.store.label.rstrip('/')}/#/{page}"
        uri = self.artifact_uri(artifact)
        return unquote(urlsplit(uri).path) if uri.startswith("file:") else uri

    def log(
        self,
        *,
        metrics: Mapping[str, float] | None = None,
        params: Mapping[str, object] | None = None,
        tags: Mapping[str, object] | None = None,
        step: int = 0,
    ) -> None:
        now = int(time.time() * 1000)
        # `mlflow run` has logged its own parameters, and a parameter cannot be set twice.
        fresh = {k: v for k, v in (params or {}).items() if k not in self._run.data.params}
        with self.store.errors():
            self.store.client.log_batch(
                self.id,
                [Metric(key, value, now, step) for key, value in (metrics or {}).items()],
                [Param(key, str(value)[:6000]) for key, value in fresh.items()],
                [
                    RunTag(f"ownmark.{key}", str(value)[:5000])
                    for key, value in (tags or {}).items()
                ],
                synchronous=True,
            )

    def put(self, name: str, content: bytes) -> None:
        self.store.put(self._run.info, name, content)

    def put_table(self, name: str, file: Path) -> None:
        """The tag has MLflow show it, and load it, as a table."""
        self.store.put(self._run.info, name, file)
        listed = json.dumps([{"path": name, "type": "table"}])
        with self.store.errors():
            self.store.client.set_tag(self.id, MLFLOW_LOGGED_ARTIFACTS, listed, synchronous=True)


class Runs:
    """Starts runs. Given one that MLflow made, the first job logs there and later ones under it."""

    def __init__(self, store: Store, given: str | None) -> None:
        self._store = store
        self._unused = given is not None
        with store.errors():
            self._given = store.client.get_run(given) if given else None

    @contextmanager
    def start(self, title: str) -> Iterator[Run]:
        if self._given and self._unused:
            self._unused = False
            yield Run(self._store, self._given)  # whoever made it ends it
            return
        if self._given:
            experiment = self._given.info.experiment_id
            tags = {"mlflow.parentRunId": self._given.info.run_id}
        else:
            experiment, tags = self._store.experiment_id(EXPERIMENT), {}
        with self._store.errors():
            made = self._store.client.create_run(experiment, tags=tags, run_name=title[:200])
        run = Run(self._store, made)
        try:
            yield run
        except BaseException:
            with suppress(StoreError):
                self._store.end(run.id, "FAILED")
            raise
        self._store.end(run.id)
