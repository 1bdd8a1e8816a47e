"""The ledgers that other keys keep on the same store.

A copy can be read only with the key that made it. So a vault cannot clear a suspect while the
store holds copies that another key issued.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlflow.entities import Experiment, ViewType

from ownmark.errors import VaultError
from ownmark.registry.store import LEDGER_PREFIX, Store

ENTRY_TAG = "ownmark.entry"
UNRELATED_FILE = "unrelated-keys"
"""In a vault, the fingerprints of other owners whose copies it does not answer for."""

_FINGERPRINT = re.compile("[0-9a-f]{32}")


def ledgers_on(store: Store) -> Iterator[tuple[str, Experiment]]:
    """Each key's fingerprint and experiment. Deleting one does not recall the key's copies."""
    for experiment in store.experiments(f"name LIKE '{LEDGER_PREFIX}%'"):
        if _FINGERPRINT.fullmatch(key := experiment.name.removeprefix(LEDGER_PREFIX)):
            yield key, experiment


def keys_with_entries(store: Store, home: Path, own: str | None = None) -> list[str]:
    """The fingerprints of the keys with an entry there, except `own` and the unrelated ones."""
    passed = {own, *unrelated_keys(home)}
    return sorted(
        key for key, each in ledgers_on(store) if key not in passed and has_entry(store, each)
    )


def unrelated_keys(home: Path) -> list[str]:
    path = home / UNRELATED_FILE
    try:
        text = path.read_text("utf-8-sig", "replace")
    except FileNotFoundError:
        return []
    except OSError as error:
        raise VaultError(f"{path} cannot be read: {error.strerror}.") from error
    words = [word for line in text.splitlines() for word in line.partition("#")[0].split()]
    if wrong := [word for word in words if not _FINGERPRINT.fullmatch(word)]:
        raise VaultError(
            f"{path} holds {wrong[0][:40]!r}, which is no key's fingerprint. "
            "Write one a line, as `ownmark doctor` prints them."
        )
    return words


def other_keys_reason(keys: Sequence[str]) -> str:
    """For a finding or a decision, so it names nothing of the owner's machine."""
    those = "that key" if len(keys) == 1 else "each key"
    return f"{_cause(keys)} Verify with the vault that has {those}, or see `ownmark doctor`."


def other_keys_advice(keys: Sequence[str], home: Path) -> str:
    """For the vault's owner."""
    listed = shlex.quote(str(home / UNRELATED_FILE))
    return (
        f"{_cause(keys)} While they share it, neither vault clears a suspect. Colleagues should "
        "share one key: copy the first vault's `key` into a new folder, and set OWNMARK_HOME to "
        "that. If those copies are another owner's, and not yours to trace, say so with: "
        f"printf '\\n%s\\n' {' '.join(keys)} >> {listed}"
    )


def _cause(keys: Sequence[str]) -> str:
    whose = "another key" if len(keys) == 1 else "other keys"
    return (
        f"This MLflow also holds copies issued under {whose} ({', '.join(keys)}), which this "
        "vault cannot read."
    )


def has_entry(store: Store, experiment: Experiment) -> bool:
    with store.errors():
        return bool(
            store.client.search_runs(
                [experiment.experiment_id], f"tags.`{ENTRY_TAG}` != ''", ViewType.ALL, 1
            )
        )
