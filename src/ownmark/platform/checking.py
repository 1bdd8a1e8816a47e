"""Check one model version against the ledger, log the finding, and attest it.

The worker runs this module in child processes, so that a slow model holds up no other.
"""

from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from ownmark.errors import ModelError, PolicyError, QueryError, cause
from ownmark.media.classifier import DEFAULT_BATCH_SIZE
from ownmark.media.files import sha256_of, sweep_scratch
from ownmark.media.inputs import TableSpec
from ownmark.media.models.files import ModelFile
from ownmark.platform.home import Home
from ownmark.platform.runner_pool import FAILED, Message, Runner
from ownmark.platform.verifying import Inquiry, has_copies
from ownmark.platform.verifying.models import ModelOptions, question, reported
from ownmark.registry import attestations, models, signatures, versions
from ownmark.registry.attestations import Attestation
from ownmark.registry.ledger import Ledger
from ownmark.registry.policy import Policy
from ownmark.registry.runs import EXPERIMENT
from ownmark.registry.version_tags import VersionTags
from ownmark.significance import DEFAULT_ALPHA
from ownmark.verifiers import suspects
from ownmark.verifiers.findings import Finding, Verdict
from ownmark.verifiers.models.examining import Examination
from ownmark.verifiers.models.targets import load_targets

_VERSION_TAG = "ownmark.version"
_HELD_TO_SIGNATURE = ("pyfunc", "mlflow.sklearn")
_MOST_REASON = 1500  # some databases hold 5,000 characters of a tag


def check(home: Home, ledger: Ledger, policy: Policy, version: ModelVersion) -> Attestation:
    """It may be cut off anywhere and run again: it reuses its run, and attests last."""
    uri, store = models.uri_of(version), home.store
    with versions.fetched(store, version, policy) as path:
        run_id = _run_for(home, version)
        fits, trust = _might_fit(home, ledger, path), policy.trusts(version.name)
        finding = _finding(home.logging_into(run_id), ledger, trust, path, uri, fits)
    store.end(run_id)
    return _attest(home, ledger, policy, version, finding, run_id, fits)


def attempt(home: Home, name: str, number: str) -> Message:
    """Check a version, and report its verdict or why it should be tried again."""
    try:
        version, policy = versions.get(home.store, name, number), Policy.of(home.path)
        ledger = home.ledger()
        try:
            return {"state": "done", "verdict": check(home, ledger, policy, version).verdict}
        except (ModelError, PolicyError) as error:
            tags = VersionTags(home.store, ledger.owner)
            tags.set(version, verdict="inconclusive", reason=str(error))
            raise
    except Exception as error:  # One upload must not hold up those after it.
        return {"state": FAILED, "reason": cause(error)}


def give_up(home: Home, policy: Policy, version: ModelVersion, reason: str) -> None:
    """Attest that the check could not be finished, so that it is not begun again and again."""
    home.store.end(_run_for(home, version), "KILLED")
    finding = Finding(models.uri_of(version), Verdict.INCONCLUSIVE, DEFAULT_ALPHA, reason=reason)
    _attest(home, home.ledger(), policy, version, finding, run_id="")


def _attest(
    home: Home,
    ledger: Ledger,
    policy: Policy,
    version: ModelVersion,
    finding: Finding,
    run_id: str,
    fits: bool = True,
) -> Attestation:
    attestation = Attestation(
        version=attestations.identity(version),
        sha256=finding.sha256 or "",
        verdict=finding.verdict.value,  # type: ignore[arg-type]
        copies=tuple(match.copy for match in finding.matches),
        reason=finding.reason and finding.reason[:_MOST_REASON],
        run_id=run_id,
        to_mark=policy.marking_of(version.name) is not None,
        other_keys=finding.verdict is Verdict.INCONCLUSIVE and bool(ledger.other_keys()),
        other_inputs=not fits,
    )
    recipients = ", ".join(dict.fromkeys(match.recipient for match in finding.matches))
    shown = {"finding": run_id, "recipient": recipients, "verdict": attestation.verdict}
    signed = attestation.signed(home.key())
    VersionTags(home.store, ledger.owner).set(version, **shown, attestation=signed)
    return attestation


def _might_fit(home: Home, ledger: Ledger, path: Path) -> bool:
    """Unlike the gate, the worker holds the key, and so knows the marked columns' names."""
    if not signatures.might_fit(path, ledger):
        return False
    specs = (each.header.spec for each in load_targets(home.key(), ledger))
    return signatures.might_fit(path, ledger, {s for s in specs if isinstance(s, TableSpec)})


def _finding(home: Home, ledger: Ledger, trust: bool, path: Path, uri: str, fits: bool) -> Finding:
    loading = suspects.Loading(trust, None, True, [home.path])
    untested, digest = Finding(uri, Verdict.NO_MATCH, DEFAULT_ALPHA), sha256_of(path)
    try:
        if not has_copies(ledger, "model", None):
            untested = untested.noted("No model has been marked, so it can derive from none.")
        elif ModelFile.inspect(path, uri).form in _HELD_TO_SIGNATURE and not fits:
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
    """Each key has a run of its own for a version."""
    store = home.store
    identity = f"{attestations.identity(version)}-{home.key().public.fingerprint}"
    experiment = store.experiment_id(EXPERIMENT)
    with store.errors():
        begun = store.client.search_runs([experiment], f"tags.`{_VERSION_TAG}` = '{identity}'")
        title = f"check {models.uri_of(version)}"[:200]
        run = (
            begun[0]
            if begun
            else store.client.create_run(experiment, None, {_VERSION_TAG: identity}, title)
        )
    return str(run.info.run_id)


def main() -> None:
    runner, home = Runner(), Home(None, None, None)
    sweep_scratch()
    for request in runner.requests():
        runner.tell(**attempt(home, **request))


if __name__ == "__main__":
    main()
