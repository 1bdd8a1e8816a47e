"""Digests, and writes that either complete or leave nothing behind."""

import fcntl
import hashlib
import io
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from ownmark.errors import OutputError

# MLflow adds this to a model's folder on download, so it is no part of the model.
_DOWNLOAD_NOTE = "registered_model_meta"
_SCRATCH = "ownmark-scratch-"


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


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Private, and locked for as long as this process uses it."""
    with TemporaryDirectory(prefix=_SCRATCH, ignore_cleanup_errors=True) as folder, _held(folder):
        yield Path(folder)


def sweep_scratch() -> None:
    """Remove what killed jobs left: copies that were never issued, and sources."""
    for folder in Path(gettempdir()).glob(f"{_SCRATCH}*"):
        with suppress(OSError):
            own = folder.lstat()
            if own.st_uid == os.getuid() and own.st_mtime < time.time() - 1:  # or just being locked
                with _held(folder):
                    shutil.rmtree(folder)


@contextmanager
def _held(folder: str | Path) -> Iterator[None]:
    opened = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(opened)


def write_atomically(
    path: Path, content: bytes | Path, *, replace: bool, mode: int = 0o666, durably: bool = True
) -> None:
    """Content that is a path is a scratch file or folder, and only a folder is moved."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        make_folders(path.parent, 0o777 if mode & 0o077 else 0o700)  # as private as the file
        if isinstance(content, Path) and content.is_dir():
            return _move_folder(content, partial, path)
        try:
            with _whole(content, partial, mode) as (file, name):
                if durably:
                    os.fsync(file)
                if not _linked(file, name, path):
                    if os.path.lexists(path) and not replace:
                        raise OutputError(f"{path} already exists. Use --force to replace it.")
                    _linked(file, name, partial)
                    partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"{path} cannot be written: {error.strerror}.") from error


def make_folders(path: Path, mode: int = 0o777) -> None:
    """Like mkdir with parents, which recurses and so fails a thousand folders deep."""
    missing = takewhile(lambda each: not each.is_dir(), chain([path], path.parents))
    for folder in reversed(list(missing)):
        folder.mkdir(mode, exist_ok=True)


@contextmanager
def _whole(content: bytes | Path, partial: Path, mode: int) -> Iterator[tuple[int, Path]]:
    """The content on the right disk. Where Linux allows, it has no name that a kill could leave."""
    mode = content.stat().st_mode if isinstance(content, Path) else mode
    try:
        opened = os.open(partial.parent, os.O_WRONLY | getattr(os, "O_TMPFILE", 0), mode)
        name = Path(f"/proc/self/fd/{opened}")
    except OSError:
        opened, name = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), partial
    with os.fdopen(opened, "wb") as file:
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source:
            shutil.copyfileobj(source, file, 1 << 20)
        file.flush()
        yield opened, name


def _linked(file: int, name: Path, path: Path) -> bool:
    """A link never replaces anything, so it claims a name without a race."""
    try:
        os.link(name.absolute(), path, src_dir_fd=file)  # any descriptor makes it follow /proc
    except OSError:
        return False
    return True


def _move_folder(content: Path, partial: Path, path: Path) -> None:
    """A folder that holds anything is never replaced: the rename fails."""
    try:
        shutil.move(content, partial)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def is_clutter(name: str) -> bool:
    """A file or folder that systems and scanners leave among a user's own."""
    return name.startswith(".") or name in ("__MACOSX", "DICOMDIR", "Thumbs.db", "desktop.ini")
