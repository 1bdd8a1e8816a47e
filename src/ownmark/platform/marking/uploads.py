"""Mark one uploaded version as the policy asks. The worker runs this module as a child process.

Training would hold up the checks, and torch cannot export in one thread while it loads in another.
"""

import sys

from mlflow.entities.model_registry import ModelVersion

from ownmark.errors import LedgerError, StoreError, cause
from ownmark.platform import recipients
from ownmark.platform.checking import label
from ownmark.platform.children import follow_parent
from ownmark.platform.copies import Failure
from ownmark.platform.home import Home
from ownmark.platform.vault import Vault
from ownmark.registry import models, versions
from ownmark.registry.policy import Marking, Policy
from ownmark.registry.records import Issue

MARKED_TAG = "ownmark.marked"


def mark_upload(home: Home, version: ModelVersion, rule: Marking) -> str:
    uri, failures = versions.uri_of(version), []
    try:
        listed = [f"@{home.beside(each[1:])}" if each[:1] == "@" else each for each in rule.to]
        if wanted := [each for each in recipients.resolve(listed) if not _has(home, version, each)]:
            data, vault = home.beside(rule.data), Vault(home)
            made = vault.mark_each(
                uri,
                wanted,
                data=data,
                target=rule.target,
                scheme=rule.scheme,
                max_drop=rule.max_drop,
            )
            failures = [each.reason for each in made if isinstance(each, Failure)]
    except (StoreError, LedgerError):  # which may pass, so the worker tries again
        raise
    except Exception as error:  # the model is somebody's code
        failures = [cause(error)]
    outcome = f"failed. {' '.join(failures)}" if failures else "done"
    label(home, version, marked=outcome)
    return outcome


def _has(home: Home, version: ModelVersion, recipient: str) -> bool:
    """Whether a copy of this very version is registered, from before a crash."""
    if not home.has_key:
        return False
    for issue in home.ledger(create=True).find(Issue, name=version.name, recipient=recipient):
        recent = issue.issued.timestamp() + 1 > version.creation_timestamp / 1000
        registered = issue.origin == versions.uri_of(version) and recent
        if registered and models.version_of(home.store, issue):
            return True
    return False


if __name__ == "__main__":
    follow_parent()
    own = Home(None, None, None)
    uploaded = versions.find(own.store, sys.argv[1])
    if asked := Policy.of(own.path).marking_of(uploaded.name):
        print(f"Marking {sys.argv[1]}: {mark_upload(own, uploaded, asked)}", file=sys.stderr)
