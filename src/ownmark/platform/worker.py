"""The worker: it checks each new model version, and marks those that the policy lists.

All that it has done is in the registry, so after a crash it just looks again.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from mlflow.entities.model_registry import ModelVersion

from ownmark import progress
from ownmark.errors import LedgerError, ModelError, PolicyError, StoreError, VaultError, cause
from ownmark.platform import children
from ownmark.platform.checking import check, label
from ownmark.platform.home import Home
from ownmark.platform.marking import uploads
from ownmark.platform.marking.uploads import MARKED_TAG
from ownmark.registry import attestations, folders, versions
from ownmark.registry.attestations import Attestation
from ownmark.registry.gate import Decision, Gate
from ownmark.registry.policy import Policy
from ownmark.registry.records import Issue

POLL_SECONDS, SWEEP_SECONDS = 2, 60
_GLANCE = 0.05
_PASSING = (StoreError, LedgerError, VaultError, PolicyError)


@contextmanager
def _alone(home: Home) -> Iterator[bool]:
    """Whether no other worker runs on this vault."""
    lock = FileLock(home.path / "worker.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


class Worker:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._marker: children.Child | None = None
        self._again: dict[str, tuple[float, float]] = {}  # when to retry a version, and the pause
        self._said = ""

    def run(self) -> None:
        """Until it is killed. A second worker on the vault stands by."""
        wake, swept = self._home.path / folders.WAKE_FILE, -float("inf")
        with FileLock(self._home.path / "worker.lock"):
            while True:
                rung, due = _touched(wake), time.monotonic() + POLL_SECONDS
                everything = time.monotonic() > swept + SWEEP_SECONDS
                try:
                    self.look(everything)
                    swept, self._said = time.monotonic() if everything else swept, ""
                except _PASSING as error:
                    if self._said != str(error):
                        progress.note(f"The worker waits. {error}")
                    self._said = str(error)
                while time.monotonic() < due and _touched(wake) == rung:
                    time.sleep(_GLANCE)

    def look(self, everything: bool = True) -> None:
        home, policy = self._home, Policy.of(self._home.path)
        if not (due := self._due(everything)):
            return
        if not (home.has_key and home.ledger(create=True).count(Issue)):
            # The first marking of all makes the key and the ledger, which any check needs.
            for version, _ in due:
                self._mark(policy, version)
            raise LedgerError("The ledger is empty, so nothing can be checked. Mark something.")
        for version, attestation in due:
            if (seen := attestation or self._check(policy, version)) and seen.to_mark:
                self._mark(policy, version)

    def _due(self, everything: bool) -> list[tuple[ModelVersion, Attestation | None]]:
        """Oldest first: of all versions, or of the newest until a page of them has none due."""
        store, owner = self._home.store, self._home.key().public if self._home.has_key else None
        due: list[tuple[ModelVersion, Attestation | None]] = []
        token, size = None, 1000 if everything else 20
        while True:
            with store.errors():
                page = store.client.search_model_versions(
                    None, size, ["creation_timestamp DESC"], token
                )
            before = len(due)
            for version in page:
                seen = Attestation.of(version, owner) if owner else None
                resting = (
                    self._again.get(attestations.identity(version), (0, 0))[0] > time.monotonic()
                )
                if not resting and (not seen or (seen.to_mark and MARKED_TAG not in version.tags)):
                    due.append((version, seen))
            if not (token := page.token) or not (everything or len(due) > before):
                return due[::-1]

    def _check(self, policy: Policy, version: ModelVersion) -> Attestation | None:
        home, uri = self._home, versions.uri_of(version)
        try:
            attestation = check(home, home.ledger(), policy, version)
        except (LedgerError, VaultError):
            raise
        except Exception as error:  # one upload must not hold up those after it
            self._rest(version)
            progress.note(f"{uri} will be tried again. {cause(error)}")
            if isinstance(error, ModelError | PolicyError):
                label(home, version, verdict="inconclusive", reason=str(error))
            return None
        progress.note(f"{uri}: {attestation.verdict}")
        return attestation

    def _mark(self, policy: Policy, version: ModelVersion) -> None:
        """Unless another is being marked. It stays due until its tag says that it is done."""
        idle = self._marker is None or self._marker.process.poll() is not None
        if idle and policy.marking_of(version.name) and MARKED_TAG not in version.tags:
            if self._marker:
                self._marker.stop()
            arguments = "-m", uploads.__name__, versions.uri_of(version)
            self._marker = children.start(*arguments, environment=self._home.environment())
            self._rest(version)

    def _rest(self, version: ModelVersion) -> None:
        identity = attestations.identity(version)
        pause = min(2 * self._again.get(identity, (0, 1))[1], 600)
        self._again[identity] = time.monotonic() + pause, pause


def decide(home: Home, uri: str) -> Decision:
    """As the registry's gate would. Where no worker runs, an unchecked version is checked now."""
    policy, store, ledger = Policy.of(home.path), home.store, home.public_ledger()
    gate, version = Gate(store, ledger, policy), versions.find(store, uri)
    if home.has_key and not Attestation.of(version, ledger.owner):
        with _alone(home) as alone:
            if alone:
                check(home, ledger, policy, version)
                version = versions.find(store, versions.uri_of(version))
    return gate.decide(version, wait=policy.gate.wait)


def _touched(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0
