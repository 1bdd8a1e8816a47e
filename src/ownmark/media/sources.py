"""One file wherever it lies, on this disk, in a zip or in a bucket, and how it is brought here."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from ownmark.errors import DataError, cause
from ownmark.media import sidecars, urls
from ownmark.media.files import scratch_folder

Opener = Callable[[str], AbstractContextManager[IO[bytes]]]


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

    @property
    def label(self) -> str:
        return shown(self.location)

    @contextmanager
    def fetched(self) -> Iterator[File]:
        if self.fault:
            raise DataError(self.fault)
        if not self.opener:
            yield File(File.of(self.name).path, self.label, self.folder)
            return
        parent = PurePosixPath(self.name).parent
        is_folder = any(part.startswith(f"{self.name}/") for part in self.parts)
        with scratch_folder() as scratch:
            for name in self.parts if is_folder else (self.name, *self.parts):
                inner = PurePosixPath(name).relative_to(parent)
                if ".." in inner.parts:
                    raise DataError(f"{self.label} has a name that leads out of its folder.")
                self._copy(self.opener, name, scratch / inner)
            yield File(scratch / PurePosixPath(self.name).name, self.label, self.folder, self)

    def _copy(self, opener: Opener, name: str, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with opener(name) as there, path.open("wb") as here:
                shutil.copyfileobj(there, here, 8 << 20)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            why = "it is encrypted" if "is encrypted" in str(error) else cause(error)
            raise DataError(f"{self.label} cannot be unpacked: {why}.") from error


def shown(location: str | os.PathLike[str]) -> str:
    return os.fsencode(location).decode(errors="replace")
