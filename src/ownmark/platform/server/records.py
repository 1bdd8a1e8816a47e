"""What the API lists: copies, findings and model versions. None of it needs the key."""

import json
import re
from dataclasses import replace
from itertools import islice
from typing import Any
from urllib.parse import quote

from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from ownmark.errors import LedgerError, UsageError, VaultError
from ownmark.platform.copies import Copy
from ownmark.platform.home import Home
from ownmark.platform.server.forms import FindingRow, VersionRow
from ownmark.registry import folders, models, versions
from ownmark.registry.gate import Decision, Gate
from ownmark.registry.policy import Policy
from ownmark.registry.runs import EXPERIMENT
from ownmark.registry.version_tags import VersionTags
from ownmark.verifiers.findings import Finding

_SEARCHED = 2000  # findings, the newest


class Records:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.mlflow = f"{home.store.label.rstrip('/')}/" if home.store.served else "/"

    def owner(self) -> str | None:
        try:
            return folders.owner_of(self._home.path).fingerprint
        except VaultError:
            return None

    def copies(self, text: str, limit: int, **where: str | None) -> list[dict[str, Any]]:
        """Newest first."""
        if not self.owner():
            return []
        issues = self._home.public_ledger().listed(text, limit, **where)
        return [Copy.of(issue).to_dict() for issue in reversed(issues)]

    def findings(self, text: str, limit: int) -> list[FindingRow]:
        store = self._home.store
        if re.fullmatch("[0-9a-f]{32}", text):
            return [self._row(run)] if (run := self._run(text)) else []
        if not (experiment := store.find_experiment(EXPERIMENT)):
            return []
        with store.errors():
            verified = "tags.`ownmark.job` = 'verify'"
            runs = store.client.search_runs(
                [experiment.experiment_id], verified, max_results=_SEARCHED if text else limit
            )
        rows = map(self._row, runs)
        found = (
            r for r in rows if _holds(text, r.suspect, r.recipient, r.name, r.verdict, r.run_id)
        )
        return list(islice(found, limit))

    def artifact(self, run_id: str, name: str) -> bytes | None:
        return self._home.store.get(run.info, name) if (run := self._run(run_id)) else None

    def finding(self, run_id: str) -> dict[str, Any] | None:
        if (content := self.artifact(run_id, "finding.json")) is None:
            return None
        finding = Finding.from_dict(json.loads(content))
        return finding_record(self._home, replace(finding, run_id=run_id)) | {
            "headline": finding.headline
        }

    def versions(self, text: str, limit: int) -> list[VersionRow]:
        """As last checked. Their files are not hashed again."""
        store = self._home.store
        with store.errors():
            newest = store.client.search_model_versions(
                None, _SEARCHED if text else limit, ["creation_timestamp DESC"]
            )
            shown = [each for each in newest if _holds(text, each.name)][:limit]
            aliases = {
                n: store.client.get_registered_model(n).aliases for n in {v.name for v in shown}
            }
        try:
            decisions = list(map(self._gate().judge, shown))
        except (LedgerError, VaultError) as error:
            decisions = [Decision(models.uri_of(each), "unproven", str(error)) for each in shown]
        tags = VersionTags(store, folders.owner_of(self._home.path)) if self.owner() else None
        return [
            VersionRow(
                name=each.name,
                version=str(each.version),
                time=each.creation_timestamp,
                aliases=[a for a, n in aliases[each.name].items() if str(n) == str(each.version)],
                stage=each.current_stage or "None",
                marked=tags.get(each, "marked") if tags else None,
                mlflow=f"{self.mlflow}#/models/{quote(each.name, safe='')}/versions/{each.version}",
                **{k: v for k, v in vars(decision).items() if k != "model"},
            )
            for each, decision in zip(shown, decisions, strict=True)
        ]

    def decision(self, uri: str | None, name: str | None, number: int | None) -> Decision:
        store = self._home.store
        if uri and name is None and number is None:
            return self._gate().decide(versions.find(store, uri))
        if name and number and uri is None:
            return self._gate().decide(versions.get(store, name, number))
        raise UsageError("Give either a uri, or a name and a version.")

    def _run(self, run_id: str) -> Run | None:
        try:
            run: Run = self._home.store.client.get_run(run_id)
        except MlflowException:
            return None
        return run if run.data.tags.get("ownmark.job") == "verify" else None

    def _gate(self) -> Gate:
        return Gate(self._home.store, self._home.public_ledger(), Policy.of(self._home.path))

    def _row(self, run: Run) -> FindingRow:
        tags, run_id = run.data.tags, run.info.run_id
        return FindingRow(
            run_id=run_id,
            time=run.info.start_time,
            suspect=run.data.params.get("suspect", ""),
            log10_p=run.data.metrics.get("log10_p"),
            mlflow=f"{self.mlflow}#/experiments/{run.info.experiment_id}/runs/{run_id}",
            evidence=self._home.evidence(run_id).exists(),
            **{name: tags.get(f"ownmark.{name}", "") for name in ("verdict", "recipient", "name")},
        )


def finding_record(home: Home, finding: Finding) -> dict[str, Any]:
    """With its reports as addresses in the API, in place of paths on this machine."""
    report, private = f"findings/{finding.run_id}/report", home.report(finding.run_id or "")
    return finding.to_dict() | {
        "report": report,
        "owner_report": report if private.exists() else None,
    }


def _holds(text: str, *fields: str) -> bool:
    joined = " ".join(fields).casefold()
    return all(word in joined for word in text.casefold().split())
