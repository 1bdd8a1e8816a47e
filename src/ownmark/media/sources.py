"""One file wherever it lies, on this disk, in a zip or in a bucket, and how it is brought here."""

import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from ownmark.errors import DataError, OwnmarkError, cause
from ownmark.media import sidecars, urls
from ownmark.media.files import make_folders, scratch_folder

Opener = Callable[[str], AbstractContextManager[IO[bytes]]]

READ_ERRORS = (OSError, EOFError, RuntimeError, UnicodeError, zipfile.BadZipFile, zlib.error)
_UNDECODED = re.compile("[\udc80-\udcff]")  # how Python holds a byte that is not UTF-8


class UntestedError(DataError):
    """A file could hold a copy, but is in a form that is not read. Its verdict is inconclusive."""


@dataclass(frozen=True)
class File:
    """It is on this disk, perhaps for a while only, and goes by `label` in records and messages."""

    path: Path
    label: str = ""
    folder: str = ""  # within what was listed, ending in a slash
    item: "Item | None" = field(default=None, compare=False)  # to fetch it again

    @classmethod
    def of(cls, location: str | os.PathLike[str]) -> "File":
        if isinstance(location, File):
            return location
        return cls(Path(os.path.expanduser(location)), shown(location))  # noqa: PTH111 (no error)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def given(self) -> "File | str":
        """As a lone source or suspect. A model's URI can be listed, but is no file."""
        return self.label if urls.is_uri(self.label) else self

    @property
    def again(self) -> "Path | Item":
        """Where it can be had later."""
        return self.item or self.path.absolute()

    @property
    def sidecars(self) -> list[Path]:
        return list(map(Path, sidecars.of(str(self.path), os.path.isfile)))


@dataclass(frozen=True, slots=True)
class Item:
    location: str  # as it is shown
    name: str  # as its opener knows it
    folder: str = ""
    size: int = 0
    opener: Opener | None = None  # none for what needs no fetching
    parts: tuple[str, ...] = ()  # a scene's sidecars, or all the files of a model's folder
    fault: str | None = None  # why it cannot be had
    untested: bool = False  # whether that is for its form, and not for an error

    @property
    def label(self) -> str:
        return shown(self.location)

    @contextmanager
    def fetched(self) -> Iterator[File]:
        if self.fault:
            raise (UntestedError if self.untested else DataError)(self.fault)
        if not self.opener:
            yield File(File.of(self.name).path, self.label, shown(self.folder))
            return
        parent = PurePosixPath(self.name).parent
        is_folder = any(part.startswith(f"{self.name}/") for part in self.parts)
        with scratch_folder() as scratch:
            for name in self.parts if is_folder else (self.name, *self.parts):
                inner = PurePosixPath(name).relative_to(parent)
                if ".." in inner.parts:
                    raise DataError(f"{self.label} has a name that leads out of its folder.")
                self._copy(self.opener, name, scratch / shown(inner))
            path = scratch / shown(PurePosixPath(self.name).name)
            yield File(path, self.label, shown(self.folder), self)

    def _copy(self, opener: Opener, name: str, path: Path) -> None:
        try:
            make_folders(path.parent)
            with opener(name) as there, path.open("wb") as here:
                shutil.copyfileobj(there, here, 8 << 20)
        except READ_ERRORS as error:
            raise DataError(self.unreadable(error)) from error

    def unreadable(self, error: Exception) -> str:
        if isinstance(error, OwnmarkError):
            return str(error)
        why = "it is encrypted" if "is encrypted" in str(error) else cause(error)
        return f"{self.label} cannot be read: {why}."


def shown(location: str | os.PathLike[str]) -> str:
    """As valid text, in which a byte that is not UTF-8 is written as in a URL: caf%E9.jpg."""
    return _UNDECODED.sub(lambda byte: f"%{ord(byte[0]) & 0xFF:X}", os.fspath(location))


def is_undecodable(location: object) -> bool:
    """Whether it is a path that is not UTF-8, which MLflow, GDAL and ONNX Runtime cannot take."""
    return isinstance(location, str | os.PathLike) and shown(location) != os.fspath(location)
