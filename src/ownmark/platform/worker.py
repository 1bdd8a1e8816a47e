"""The worker: it checks each new model version, and marks those that the policy lists.

All that it has done is in the registry, so after a crash it just looks again.
"""

import time
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from filelock import FileLock, Timeout
from mlflow.entities.model_registry import ModelVersion

from ownmark import progress
from ownmark.errors import LedgerError, ModelError, PolicyError, StoreError, VaultError
from ownmark.platform import checking, children
from ownmark.platform.home import Home
from ownmark.platform.marking import uploads
from ownmark.platform.runner_pool import TIMED_OUT, Message, RunnerPool, Task
from ownmark.registry import attestations, folders, models, versions
from ownmark.registry.attestations import Attestation
from ownmark.registry.gate import Decision, Gate
from ownmark.registry.other_keys import keys_with_entries
from ownmark.registry.policy import Policy
from ownmark.registry.records import Issue
from ownmark.registry.version_tags import VersionTags

POLL_SECONDS, SWEEP_SECONDS = 2, 60
CHECK_SECONDS = 30 * 60
MAX_MARKINGS = 4
_GLANCE = 0.05
_LOCK_FILE = "worker.lock"
_PASSING = (StoreError, LedgerError, VaultError, PolicyError)


@dataclass(frozen=True)
class _Check:
    version: ModelVersion
    task: Task
    outcome: "Future[Message]"


class Worker:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._checks: dict[str, _Check] = {}  # by the version's identity
        self._markings: dict[str, children.Child] = {}  # by the model's name
        self._again: dict[str, tuple[float, float]] = {}  # when to retry a version, and the pause
        self._said = ""

    def run(self) -> None:
        """Until it is killed. A second worker on the vault stands by."""
        home, swept = self._home, -float("inf")
        wake = home.path / folders.WAKE_FILE
        with FileLock(home.path / _LOCK_FILE), closing(check_pool(home)) as pool:
            pool.warm_up()
            while True:
                rung, due = _touched(wake), time.monotonic() + POLL_SECONDS
                everything = time.monotonic() > swept + SWEEP_SECONDS
                try:
                    self.look(everything, pool)
                    swept, self._said = time.monotonic() if everything else swept, ""
                except _PASSING as error:
                    if self._said != str(error):
                        progress.note(f"The worker waits. {error}")
                    self._said = str(error)
                while time.monotonic() < due and _touched(wake) == rung:
                    time.sleep(_GLANCE)

    def look(self, everything: bool = True, pool: RunnerPool | None = None) -> None:
        """Start what is due. Without a pool, the checks run here, one after another."""
        home, policy = self._home, Policy.of(self._home.path)
        self._collect(policy)
        if not (due := self._due(everything)):
            return
        if not (home.has_key and home.ledger(create=True).count(Issue)):
            # The first marking of all makes the key and the ledger, which any check needs.
            for version, _ in due:
                self._mark(policy, version)
            raise LedgerError("The ledger is empty, so nothing can be checked. Mark something.")
        for version, attestation in due:
            request = {"name": version.name, "number": str(version.version)}
            if attestation:
                self._mark(policy, version)
            elif pool:
                task = Task(request)
                check = _Check(version, task, pool.submit(task))
                self._checks[attestations.identity(version)] = check
            else:
                self._conclude(policy, version, checking.attempt(home, **request))

    def _due(self, everything: bool) -> list[tuple[ModelVersion, Attestation | None]]:
        """Oldest first: of all versions, or of the newest until a page of them has none due."""
        home, store = self._home, self._home.store
        owner = home.key().public if home.has_key else None
        own = owner.fingerprint if owner else None
        others = cache(partial(keys_with_entries, store, home.path, own))
        due: list[tuple[ModelVersion, Attestation | None]] = []
        token, size = None, 1000 if everything else 20
        while True:
            with store.errors():
                page = store.client.search_model_versions(
                    None, size, ["creation_timestamp DESC"], token
                )
            before = len(due)
            for version in page:
                identity = attestations.identity(version)
                resting = self._again.get(identity, (0, 0))[0] > time.monotonic()
                if resting or identity in self._checks:
                    continue
                seen = attestations.current(version, owner, others) if owner else None
                if not seen or (seen.to_mark and not self._marked(version)):
                    due.append((version, seen))
            if not (token := page.token) or not (everything or len(due) > before):
                return due[::-1]

    def _collect(self, policy: Policy) -> None:
        """Conclude the checks that have ended, and stop those whose version is gone."""
        for identity, check in list(self._checks.items()):
            if check.outcome.done():
                del self._checks[identity]
                self._conclude(policy, check.version, check.outcome.result())
            elif check.task.started and not self._is_registered(check.version):
                check.task.stop()

    def _conclude(self, policy: Policy, version: ModelVersion, outcome: Message) -> None:
        uri = models.uri_of(version)
        if "verdict" in outcome:
            progress.note(f"{uri}: {outcome['verdict']}")
            self._mark(policy, version)
        elif outcome["state"] == TIMED_OUT:
            checking.give_up(self._home, policy, version, outcome["reason"])
            progress.note(f"{uri}: inconclusive. {outcome['reason']}")
        else:
            self._rest(version)
            progress.note(f"{uri} will be tried again. {outcome['reason']}")

    def _is_registered(self, version: ModelVersion) -> bool:
        with suppress(ModelError):
            now = versions.get(self._home.store, version.name, version.version)
            return attestations.identity(now) == attestations.identity(version)
        return False

    def _marked(self, version: ModelVersion) -> bool:
        home = self._home
        tags = VersionTags(home.store, home.key().public) if home.has_key else None
        return bool(tags and tags.get(version, uploads.MARKED_TAG))

    def _mark(self, policy: Policy, version: ModelVersion) -> None:
        """It stays due until its tag says that it is done. One model's versions take turns."""
        for name, child in list(self._markings.items()):
            if child.process.poll() is not None:
                self._markings.pop(name).stop()
        free = version.name not in self._markings and len(self._markings) < MAX_MARKINGS
        if free and policy.marking_of(version.name) and not self._marked(version):
            arguments = "-m", uploads.__name__, version.name, str(version.version)
            environment = self._home.environment()
            self._markings[version.name] = children.start(*arguments, environment=environment)
            self._rest(version)

    def _rest(self, version: ModelVersion) -> None:
        identity = attestations.identity(version)
        pause = min(2 * self._again.get(identity, (0, 1))[1], 600)
        self._again[identity] = time.monotonic() + pause, pause


def check_pool(home: Home, seconds: float = CHECK_SECONDS) -> RunnerPool:
    return RunnerPool(checking.__name__, home.environment(), at_once=1, seconds=seconds)


def decide(home: Home, uri: str) -> Decision:
    """As the registry's gate would. Where no worker runs, an unchecked version is checked now."""
    policy, store, ledger = Policy.of(home.path), home.store, home.public_ledger()
    gate, version = Gate(store, ledger, policy), versions.find(store, uri)
    unchecked = not attestations.current(version, ledger.owner, ledger.other_keys)
    if unchecked and home.has_key and not _has_worker(home):
        checking.check(home, ledger, policy, version)
        version = versions.get(store, version.name, version.version)
    return gate.decide(version, wait=policy.gate.wait)


def _has_worker(home: Home) -> bool:
    """The lock is let go at once, so that a slow check here holds up no other."""
    try:
        with FileLock(home.path / _LOCK_FILE, timeout=0.5):
            return False
    except Timeout:
        return True


def _touched(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0
