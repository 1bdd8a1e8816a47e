"""The ledgers that other keys keep on the same store.

A copy can be read only with the key that made it. So a vault cannot clear a suspect while the
store holds copies that another key issued.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlflow.entities import Experiment, ViewType

from ownmark.errors import VaultError
from ownmark.registry.store import Store

EXPERIMENT_PREFIX = "ownmark-ledger-"
ENTRY_TAG = "ownmark.entry"
UNRELATED_FILE = "unrelated-keys"
"""In a vault, the fingerprints of other owners whose copies it does not answer for."""

_FINGERPRINT = re.compile("[0-9a-f]{32}")


def ledgers_on(store: Store) -> Iterator[tuple[str, Experiment]]:
    """Each key's fingerprint and experiment. Deleting one does not recall the key's copies."""
    named, token = f"name LIKE '{EXPERIMENT_PREFIX}%'", None
    while True:
        with store.errors():
            page = store.client.search_experiments(
                ViewType.ALL, filter_string=named, page_token=token
            )
        for experiment in page:
            if _FINGERPRINT.fullmatch(key := experiment.name.removeprefix(EXPERIMENT_PREFIX)):
                yield key, experiment
        if not (token := page.token):
            return


def keys_with_entries(store: Store, home: Path, own: str | None = None) -> list[str]:
    """The fingerprints of the keys with an entry there, except `own` and the unrelated ones."""
    passed = {own, *unrelated_keys(home)}
    return sorted(
        key for key, each in ledgers_on(store) if key not in passed and _has_entry(store, each)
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
    whose, those = ("another key", "that key") if len(keys) == 1 else ("other keys", "each key")
    return (
        f"This MLflow also holds copies issued under {whose} ({', '.join(keys)}), which this "
        f"vault cannot read. Verify with the vault that has {those}, or see `ownmark doctor`."
    )


def _has_entry(store: Store, experiment: Experiment) -> bool:
    with store.errors():
        return bool(
            store.client.search_runs(
                [experiment.experiment_id], f"tags.`{ENTRY_TAG}` != ''", ViewType.ALL, 1
            )
        )
