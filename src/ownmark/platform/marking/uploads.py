"""Mark one uploaded version as the policy asks. The worker runs this module as a child process.

Training would hold up the checks, and torch cannot export in one thread while it loads in another.
"""

import sys

from mlflow.entities.model_registry import ModelVersion

from ownmark.errors import LedgerError, StoreError, cause
from ownmark.media.sources import File
from ownmark.platform import recipients
from ownmark.platform.children import follow_parent
from ownmark.platform.copies import Failure
from ownmark.platform.home import Home
from ownmark.platform.vault import Vault
from ownmark.registry import models, versions
from ownmark.registry.policy import Marking, Policy
from ownmark.registry.records import Issue
from ownmark.registry.version_tags import VersionTags

MARKED_TAG = "marked"


def mark_upload(home: Home, policy: Policy, version: ModelVersion, rule: Marking) -> str:
    failures = []
    try:
        listed = [f"@{home.beside(each[1:])}" if each[:1] == "@" else each for each in rule.to]
        if wanted := [each for each in recipients.resolve(listed) if not _has(home, version, each)]:
            with versions.fetched(home.store, version, policy) as path:
                made = Vault(home).mark_each(
                    File(path, models.uri_of(version)),
                    wanted,
                    name=version.name,
                    data=home.beside(rule.data),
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
    VersionTags(home.store, home.ledger(create=True).owner).set(version, **{MARKED_TAG: outcome})
    return outcome


def _has(home: Home, version: ModelVersion, recipient: str) -> bool:
    """Whether a copy of this very version is registered, from before a crash."""
    if not home.has_key:
        return False
    for issue in home.ledger(create=True).find(Issue, name=version.name, recipient=recipient):
        recent = issue.issued.timestamp() + 1 > version.creation_timestamp / 1000
        registered = issue.origin == models.uri_of(version) and recent
        if registered and models.version_of(home.store, issue):
            return True
    return False


if __name__ == "__main__":
    follow_parent()
    own = Home(None, None, None)
    uploaded, rules = versions.get(own.store, *sys.argv[1:]), Policy.of(own.path)
    if asked := rules.marking_of(uploaded.name):
        told = mark_upload(own, rules, uploaded, asked)
        print(f"Marking {models.uri_of(uploaded)}: {told}", file=sys.stderr)
