"""May this version be promoted under this name? It needs only the owner's public key."""

import json
import time
from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Any, Literal

from mlflow.entities.model_registry import ModelVersion

from ownmark.errors import LedgerError, ModelError, PolicyError
from ownmark.media.files import sha256_of
from ownmark.registry import attestations, models, signatures, versions
from ownmark.registry.ledger import Ledger
from ownmark.registry.other_keys import other_keys_reason
from ownmark.registry.policy import FILE, Policy, matches
from ownmark.registry.records import Issue
from ownmark.registry.store import Store
from ownmark.schemes import schemes_of

State = Literal["pass", "refused", "unproven"]
_PAUSE = 0.2
_PROMPT_TAG = "mlflow.prompt.is_prompt"


@dataclass(frozen=True)
class Decision:
    model: str
    state: State  # unproven is refused too: the version is unchecked, or its check inconclusive
    reason: str
    verdict: str | None = None
    run_id: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, **asdict(self)}


class Gate:
    def __init__(self, store: Store, ledger: Ledger, policy: Policy) -> None:
        if not ledger.count(Issue):
            raise LedgerError(
                f"The ledger at {store.label} is empty, so nothing can be cleared. Mark something."
            )
        self._store, self._ledger, self._policy = store, ledger, policy
        self._other_keys = cache(ledger.other_keys)

    def decide(self, version: ModelVersion, name: str | None = None, wait: float = 0) -> Decision:
        """With its files hashed now. `name` is the one that it is about to get, if another."""
        deadline, owner = time.monotonic() + wait, self._ledger.owner
        while (self._issues or matches(version.name, self._policy.gate.require_mark)) and not (
            attestations.current(version, owner, self._other_keys) or time.monotonic() >= deadline
        ):
            time.sleep(_PAUSE)
            with self._store.errors():
                version = self._store.client.get_model_version(version.name, version.version)
        try:
            with versions.fetched(self._store, version, self._policy) as path:
                return self.judge(
                    version, name, sha256_of(path), signatures.might_fit(path, self._ledger)
                )
        except (ModelError, PolicyError) as error:
            return self.judge(version, name, unreadable=str(error))

    def judge(
        self,
        version: ModelVersion,
        name: str | None = None,
        digest: str | None = None,
        fits: bool = True,
        unreadable: str | None = None,
    ) -> Decision:
        """Without `digest`, the files are taken to be as they were when checked."""
        name = name or version.name
        seen = attestations.current(version, self._ledger.owner, self._other_keys)

        def decision(state: State, reason: str) -> Decision:
            found = (seen.verdict, seen.run_id or None) if seen else (None, None)
            return Decision(f"{models.PREFIX}{name}/{version.version}", state, reason, *found)

        if not seen and _PROMPT_TAG in version.tags:
            return decision(
                "refused", f"The tag {_PROMPT_TAG} hides it from the worker. Delete it."
            )
        # What was attested of other files says nothing of these.
        if seen and seen.sha256 and (unreadable or digest not in (None, seen.sha256)):
            return decision("refused", "Its files changed after the check. Register a new version.")
        # A copy belongs under the name that it was issued as, and no other.
        copies = [
            self._issues[each] for each in (seen.copies if seen else ()) if each in self._issues
        ]
        for issues in copies:
            if name not in map(_registered_as, issues):
                first = issues[0]
                return decision(
                    "refused",
                    f"It derives from the copy of {first.name} issued to {first.recipient} as "
                    f"{_registered_as(first)}. Promote it there, or upload a model that does not.",
                )
        if copies:
            return decision("pass", f"It carries the mark issued to {copies[0][0].recipient}.")
        # An issued name holds only that recipient's copies.
        own = self._names.get(name.casefold())
        needed = own or matches(name.casefold(), map(str.casefold, self._policy.gate.require_mark))
        if needed and seen and seen.verdict == "no-match":
            whose = (
                f"{own.recipient}'s mark" if own else f"a mark, which {FILE} requires of its name"
            )
            return decision("refused", f"It lacks {whose}. Register a copy from `ownmark mark`.")
        # Only a copy's own key can read its mark, so nothing is cleared of another key's copies.
        if others := self._other_keys():
            return decision("unproven", other_keys_reason(others))
        if seen and seen.verdict == "no-match":
            return decision("pass", "There is no evidence that it derives from any copy.")

        doubt = unreadable or (f"Its check was inconclusive. {seen.reason}" if seen else _UNCHECKED)
        if needed:
            return decision(
                "unproven", f"{doubt} Under this name it must be shown to carry a mark."
            )
        if not self._issues:
            return decision("pass", "No model has been marked, so it can derive from none.")
        if not fits or (seen and seen.other_inputs):
            return decision("pass", "Its signature fits no marked model.")
        if matches(name, self._policy.gate.allow_unchecked):
            return decision("pass", f"{FILE} allows it unchecked.")
        line = f"allow_unchecked = [{json.dumps(name, ensure_ascii=False)}]"
        return decision(
            "unproven", f"{doubt} To allow it anyway, put under [gate] in {FILE}: {line}"
        )

    @cached_property
    def _issues(self) -> dict[str, list[Issue]]:
        """Of models, by copy."""
        issues = defaultdict(list)
        for scheme in schemes_of("model"):
            for issue in self._ledger.find(Issue, scheme=scheme):
                issues[issue.copy_id].append(issue)
        return dict(issues)

    @cached_property
    def _names(self) -> dict[str, Issue]:
        return {_registered_as(i).casefold(): i for each in self._issues.values() for i in each}


_UNCHECKED = "It has not been checked yet. See that the worker runs, and try again."


def _registered_as(issue: Issue) -> str:
    """A copy that was written to a file may be registered under the name that it would have had."""
    registered = issue.output.startswith(models.PREFIX)
    return models.registered_name(issue.output) if registered else f"{issue.name}-{issue.recipient}"
