"""The parts of a vault's folder that need no secret."""

import os
from pathlib import Path

from platformdirs import user_data_path

from ownmark.errors import VaultError
from ownmark.keys import KEY_BYTES, PublicKey

OWNER_FILE = "owner.pub"
MEMORY_FILE = "ledger.json"
INDEX_FILE = "index.db"
WAKE_FILE = "wake"
"""Touching it has the worker look at the registry now."""


def vault_folder(path: str | os.PathLike[str] | None) -> Path:
    chosen = path or os.environ.get("OWNMARK_HOME") or user_data_path("ownmark")
    return Path(chosen).expanduser().resolve()


def stated_owner(home: Path) -> PublicKey | None:
    """None if the folder has no sound public key."""
    try:
        raw = bytes.fromhex((home / OWNER_FILE).read_text())
    except (OSError, ValueError):
        return None
    return PublicKey(raw) if len(raw) == KEY_BYTES else None


def owner_of(home: Path) -> PublicKey:
    if not (owner := stated_owner(home)):
        raise VaultError(
            f"{home} has no sound {OWNER_FILE} that this user can read. The first `ownmark mark` "
            "makes it, with the ledger, and `ownmark doctor` makes it again in the vault."
        )
    return owner
