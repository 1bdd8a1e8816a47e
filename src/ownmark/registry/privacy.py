"""Keep a vault's folder, and the files that Ownmark puts in it, from every other user."""

import stat
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from ownmark.errors import VaultError

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
OTHERS = stat.S_IRWXG | stat.S_IRWXO

# OWNMARK_HOME may name a folder that also holds the user's own work, whose modes are theirs.
_OWN_NAMES = ["key", "owner.pub", "ledger.json", "index.db*", "mlflow.db*", "unrelated-keys"]
_OWN_NAMES += ["policy.toml", "token", "webhook-secret", "reports-moved", "auth.*", "wake"]
_OWN_NAMES += ["key.lock", "ledger.lock", "serve.lock", "worker.lock"]
_OWN_NAMES += ["artifacts", "evidence", "jobs", "queries", "reports"]


def make_private(home: Path, *, thoroughly: bool = False) -> None:
    """Take away all access of other users. The folder's own mode is what keeps them out.

    What is inside is closed too, so that a backup or a later `chmod` of the folder opens nothing.
    A subfolder that is already private is entered only if `thoroughly`, since it may be large.
    """
    mode = home.stat().st_mode
    if mode & stat.S_ISVTX and mode & stat.S_IWOTH:
        raise VaultError(
            f"{home} is a folder for all users, and a vault is private. "
            "Set OWNMARK_HOME to a folder of its own, and move any vault that is here into it."
        )
    try:
        _close(home)
    except OSError as error:
        raise VaultError(
            f"Other users can open the vault {home}, and it cannot be made private: "
            f"{error.strerror}. Have its owner or root give it to you, or set OWNMARK_HOME to a "
            "new folder inside it, and move any vault that is here into that."
        ) from error
    for path in home.iterdir():
        if any(fnmatch(path.name, pattern) for pattern in _OWN_NAMES):
            for each in _to_close(path, thoroughly):
                with suppress(OSError):  # another job removed it, or it is mounted read-only
                    _close(each)


def make_folder(path: Path) -> None:
    """Make it private, and likewise any of its parents that are missing."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(PRIVATE_FOLDER, exist_ok=True)


def _to_close(path: Path, thoroughly: bool) -> Iterator[Path]:
    """A folder comes after its content, so a job that is cut short is resumed by the next."""
    with suppress(OSError):
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode) and (thoroughly or mode & OTHERS):
            for child in path.iterdir():
                yield from _to_close(child, thoroughly=True)
        if mode & OTHERS and not stat.S_ISLNK(mode):
            yield path


def _close(path: Path) -> None:
    if (mode := path.stat().st_mode) & OTHERS:
        path.chmod(stat.S_IMODE(mode) & ~OTHERS)
