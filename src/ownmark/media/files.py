"""Digests, and writes that either complete or leave nothing behind."""

import hashlib
import os
import secrets
import shutil
from pathlib import Path

from ownmark.errors import OutputError

# MLflow adds this to a model's folder on download, so it is no part of the model.
_DOWNLOAD_NOTE = "registered_model_meta"


def sha256_of(path: Path) -> str:
    """A file's SHA-256, or for a folder that of its files' names and digests."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    listing = hashlib.sha256(b"ownmark folder\0")
    for member in sorted(path.rglob("*"), key=Path.as_posix):
        name = member.relative_to(path).as_posix()
        if member.is_file() and name != _DOWNLOAD_NOTE:
            listing.update(os.fsencode(f"{name}\0{sha256_of(member)}\0"))
    return listing.hexdigest()


def write_atomically(
    path: Path, content: bytes | Path, *, replace: bool, mode: int = 0o666
) -> None:
    """Content that is a path is a scratch file or folder, which is moved."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path) and content.is_dir():
            return _move_folder(content, partial, path)
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if isinstance(content, Path):
                    shutil.move(content, partial)
                else:
                    file.write(content)
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            if not replace:
                _claim(path, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"{path} cannot be written: {error.strerror}.") from error


def _move_folder(content: Path, partial: Path, path: Path) -> None:
    """A folder that holds anything is never replaced: the rename fails."""
    try:
        shutil.move(content, partial)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _claim(path: Path, partial: Path) -> None:
    """Fail if `path` exists. A link does that without a race, on disks that have links."""
    try:
        os.link(partial, path)
    except OSError:
        if os.path.lexists(path):
            raise OutputError(f"{path} already exists. Use --force to replace it.") from None
