"""The files under a folder or a pattern on this disk, and what could not be looked into."""

import errno
import glob
import os
import posixpath
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from ownmark.media.files import is_clutter


@dataclass
class Walk:
    """It stops once it has more than `limit` files, and follows no link to a folder by itself."""

    hidden: bool  # whether hidden files and folders are wanted
    limit: int
    sizes: dict[str, int] = field(default_factory=dict)  # plain files only: a pipe would hang
    unreadable: dict[str, str] = field(default_factory=dict)  # with the cause
    links: list[str] = field(default_factory=list)  # to folders that were not walked, or to nothing

    def add_folder(self, root: str) -> None:
        for _, files in self._tree(root):
            for path in files:
                self._add_file(path)

    def add_matches(self, root: str, pattern: str) -> None:
        """A folder that matches is taken whole, unless the pattern has its own `**`."""
        *above, last = (f"{pattern}/*" if pattern.endswith("**") else pattern).split("/")
        folders = [root]
        for part in above:
            if part == "**":
                folders = [each for top in folders for each, _ in self._tree(top)]
            else:
                folders = list(filter(os.path.isdir, self._named(folders, part)))
        for path in self._named(folders, last):
            if not Path(path).is_dir():
                self._add_file(path)
            elif "**" not in pattern or not last:
                self.add_folder(path)

    def _named(self, folders: list[str], part: str) -> Iterator[str]:
        for folder in folders:
            names = [each.name for each in self._entries(folder)] if glob.has_magic(part) else []
            found = {name for name in names if fnmatchcase(name, part)}
            for name in sorted({*found, part}):
                path = posixpath.join(folder, name)
                if self._status(path, follow=False):
                    yield path

    def _tree(self, root: str) -> Iterator[tuple[str, list[str]]]:
        """Each folder with its files. Unlike os.walk, it does not recurse, so no depth stops it."""
        waiting, inside = [root], posixpath.join(os.path.realpath(root), "")
        while waiting and len(self.sizes) <= self.limit:
            folder, files = waiting.pop(), []
            for entry in self._entries(folder):
                path = posixpath.join(folder, entry.name)
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(path)
                elif not (entry.is_symlink() and os.path.isdir(path)):  # noqa: PTH112 (no error)
                    files.append(path)
                elif not f"{os.path.realpath(path)}/".startswith(inside):
                    self.links.append(path)
            yield folder, files

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder or ".") as entries:
                return [each for each in entries if self.hidden or not is_clutter(each.name)]
        except FileNotFoundError:
            return []
        except OSError as error:
            self.unreadable[folder] = str(error.strerror)
            return []

    def _add_file(self, path: str) -> None:
        if status := self._status(path, follow=True):
            if stat.S_ISREG(status.st_mode):
                self.sizes[path] = status.st_size
        elif path not in self.unreadable:
            self.links.append(path)

    def _status(self, path: str, follow: bool) -> os.stat_result | None:
        try:
            return os.stat(path, follow_symlinks=follow)  # noqa: PTH116 (quicker, on millions)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP):
                self.unreadable[path] = str(error.strerror)
            return None
