"""The parts of a vault's folder that need no secret."""

import os
from pathlib import Path

from platformdirs import user_data_path

from ownmark.errors import VaultError
from ownmark.keys import KEY_BYTES, PublicKey

OWNER_FILE = "owner.pub"
WAKE_FILE = "wake"
"""Touching it has the worker look at the registry now."""


def vault_folder(path: str | os.PathLike[str] | None) -> Path:
    chosen = path or os.environ.get("OWNMARK_HOME") or user_data_path("ownmark")
    return Path(chosen).expanduser().resolve()


def owner_of(home: Path) -> PublicKey:
    try:
        raw = bytes.fromhex((home / OWNER_FILE).read_text())
    except (OSError, ValueError):
        raw = b""
    if len(raw) != KEY_BYTES:
        raise VaultError(
            f"{home} has no sound {OWNER_FILE}. The first `ownmark mark` makes it, with the ledger."
        )
    return PublicKey(raw)
