"""Check one model version against the ledger, log the finding, and attest it."""

from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from ownmark.errors import ModelError, QueryError
from ownmark.media.classifier import DEFAULT_BATCH_SIZE
from ownmark.media.files import sha256_of
from ownmark.media.models.files import ModelFile
from ownmark.platform.home import Home
from ownmark.platform.verifying import Inquiry, has_copies
from ownmark.platform.verifying.models import ModelOptions, question, reported
from ownmark.registry import attestations, versions
from ownmark.registry.attestations import Attestation
from ownmark.registry.ledger import Ledger
from ownmark.registry.policy import Policy
from ownmark.registry.runs import EXPERIMENT
from ownmark.significance import DEFAULT_ALPHA
from ownmark.verifiers import suspects
from ownmark.verifiers.findings import Finding, Verdict
from ownmark.verifiers.models.examining import Examination

_VERSION_TAG = "ownmark.version"
_HELD_TO_SIGNATURE = ("pyfunc", "mlflow.sklearn")
_MOST_REASON = 1500  # some databases hold 5,000 characters of a tag


def check(home: Home, ledger: Ledger, policy: Policy, version: ModelVersion) -> Attestation:
    """It may be cut off anywhere and run again: it reuses its run, and attests last."""
    uri, store = versions.uri_of(version), home.store
    with versions.fetched(store, version, policy) as path:
        run_id = _run_for(home, version)
        finding = _finding(
            home.logging_into(run_id), ledger, policy.trusts(version.name), path, uri
        )
    store.end(run_id)

    attestation = Attestation(
        version=attestations.identity(version),
        sha256=finding.sha256 or "",
        verdict=finding.verdict.value,  # type: ignore[arg-type]
        copies=tuple(match.copy for match in finding.matches),
        reason=finding.reason and finding.reason[:_MOST_REASON],
        run_id=run_id,
        to_mark=policy.marking_of(version.name) is not None,
    )
    recipients = ", ".join(dict.fromkeys(match.recipient for match in finding.matches))
    shown = {"finding": run_id, "recipient": recipients, "verdict": attestation.verdict}
    label(home, version, **shown, attestation=attestation.signed(home.key()))
    return attestation


def label(home: Home, version: ModelVersion, **tags: str) -> None:
    """For people to read. The gate believes none of them but the signed one."""
    with home.store.errors():
        for name, value in tags.items():
            tag = f"ownmark.{name}"
            home.store.client.set_model_version_tag(
                version.name, version.version, tag, value[:5000]
            )


def _finding(home: Home, ledger: Ledger, trust: bool, path: Path, uri: str) -> Finding:
    loading = suspects.Loading(trust, None, True, [home.path])
    untested, digest = Finding(uri, Verdict.NO_MATCH, DEFAULT_ALPHA), sha256_of(path)
    try:
        if not has_copies(ledger, "model", None):
            untested = untested.noted("No model has been marked, so it can derive from none.")
        elif ModelFile.inspect(path, uri).form in _HELD_TO_SIGNATURE and not versions.might_fit(
            path, ledger
        ):
            # MLflow holds such a model to its signature. A graph or a network runs without one.
            untested = untested.doubted("Its signature fits no marked model, so it was not loaded.")
        else:
            with suspects.from_file(path, uri, ledger, loading) as suspect:
                options = ModelOptions(None, loading, DEFAULT_BATCH_SIZE, early_stop=False)
                return question(home, ledger, suspect, Inquiry(None, None, DEFAULT_ALPHA), options)
    except (ModelError, QueryError) as error:
        untested = untested.doubted(str(error))
    return reported(home, ledger, Examination(untested), digest)


def _run_for(home: Home, version: ModelVersion) -> str:
    store, identity = home.store, attestations.identity(version)
    experiment = store.experiment_id(EXPERIMENT)
    with store.errors():
        begun = store.client.search_runs([experiment], f"tags.`{_VERSION_TAG}` = '{identity}'")
        title = f"check {versions.uri_of(version)}"[:200]
        run = (
            begun[0]
            if begun
            else store.client.create_run(experiment, None, {_VERSION_TAG: identity}, title)
        )
    return str(run.info.run_id)
