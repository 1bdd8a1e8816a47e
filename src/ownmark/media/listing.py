"""What there is to mark or verify in folders, globs, zip files and buckets."""

import glob
import os
import posixpath
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import IO

from ownmark.errors import DataError, OwnmarkError, cause
from ownmark.media import buckets, forms, sidecars, urls
from ownmark.media.files import is_clutter
from ownmark.media.models import files as models
from ownmark.media.sources import Item, Opener, shown

MAX_FILES = 2_000_000
MAX_MEMBER_BYTES = 64 << 30
MAX_EXPANSION = 1000  # of a large member. Deflate itself stops at 1,032
_LARGE_MEMBER = 256 << 20
_SUFFIXES = (*models.SUFFIXES, *forms.FORM_OF_SUFFIX, ".pdf")


@dataclass
class Listing:
    texts: bool = False  # whether a .txt is wanted
    items: list[Item] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    given: list[str] = field(default_factory=list)
    many: bool = False  # whether this is a batch, even if it has one item

    def __post_init__(self) -> None:
        self._archive = lru_cache(8)(_archive)

    @classmethod
    def of(cls, locations: Iterable[str | os.PathLike[str]], texts: bool = False) -> "Listing":
        """Each item once, in order. Whatever holds no others stands for itself."""
        given = [os.fspath(each) for each in locations]
        listing = cls(texts, given=given)
        found = {item.location: item for each in given for item in listing._at(each)}
        listing.items, listing.many = (
            [*found.values(), *listing.items],
            listing.many or len(given) > 1,
        )
        return listing

    def _at(self, location: str) -> list[Item]:
        if urls.is_uri(location) or not location:
            return [Item(location, location)]
        try:
            found = list((self._remote if buckets.is_object(location) else self._local)(location))
        except OwnmarkError as error:
            return [Item(location, location, fault=str(error))]
        empty = f"{shown(location)} holds no image, PDF or model."
        return found or [Item(location, location, fault=empty)]

    def _local(self, location: str) -> Iterator[Item]:
        path = os.path.expanduser(location)  # noqa: PTH111 (it stays as it was typed)
        if os.path.isdir(path):  # noqa: PTH112 (which takes a name that is too long)
            if models.is_model_folder(os.listdir(path)):  # noqa: PTH208
                return iter([Item(location, location)])
            return self._among(self._walk(path), posixpath.join(path, ""), None)
        if glob.has_magic(path) and not os.path.lexists(path):
            names: dict[str, int] = {}
            for each in glob.glob(path, recursive=True):  # noqa: PTH207 (it may be absolute)
                inside = Path(each).is_dir() and "**" not in path
                names |= self._walk(each) if inside else _sized([each])
            if not names:
                raise DataError(f"{shown(location)} does not exist, and matches no file.")
            return self._among(names, _fixed_part(path), None)
        return self._one(Item(location, path, size=sum(_sized([path]).values())), "")

    def _remote(self, url: str) -> Iterator[Item]:
        with buckets.reaching(url) as store:
            if not (pattern := glob.has_magic(url)) and store.isfile(url):
                parts = tuple(sidecars.of(url, store.isfile))
                return self._one(Item(url, url, "", store.size(url), _object, parts), "")
            found = store.glob(url, detail=True) if pattern else store.find(url, detail=True)
            if not (found or pattern or store.exists(url)):
                raise FileNotFoundError(url)
        names = {buckets.PREFIX + n: f["size"] for n, f in found.items() if f["type"] == "file"}
        return self._among(names, _fixed_part(url) if pattern else posixpath.join(url, ""), _object)

    def _one(self, item: Item, folder: str) -> Iterator[Item]:
        if not item.name.lower().endswith(".zip"):
            yield item
            return
        self.many = True
        try:
            members = {m.filename.replace("\\", "/"): m for m in self._archive(item).infolist()}
        except DataError as error:
            yield replace(item, fault=str(error))
            return

        def opener(name: str) -> IO[bytes]:
            size, packed = members[name].file_size, members[name].compress_size
            if size > min(MAX_MEMBER_BYTES, max(_LARGE_MEMBER, MAX_EXPANSION * packed)):
                raise OSError(f"it would grow to {size >> 20:,} MiB, past the limit for a zip")
            return self._archive(item).open(members[name].filename)

        sizes = {name: each.file_size for name, each in members.items() if name[-1:] != "/"}
        for each in self._among(sizes, "", opener, zipped=True):
            yield replace(
                each, location=f"{item.location}/{each.name}", folder=folder + each.folder
            )

    def _among(
        self, sizes: Mapping[str, int], root: str, opener: Opener | None, zipped: bool = False
    ) -> Iterator[Item]:
        self.many = True
        if len(sizes) > MAX_FILES:
            raise DataError(f"{root} is past the limit of {MAX_FILES:,} files. Give it in parts.")
        names = sorted(n for n in sizes if not any(map(_hidden, n.removeprefix(root).split("/"))))
        whole = _model_folders(names)
        exists = sizes.__contains__ if opener else os.path.isfile
        beside = {n: found for n in names if _raster(n) and (found := sidecars.of(n, exists))}
        parts = {part for each in (*whole.values(), *beside.values()) for part in each}
        for name in sorted({*names, *whole} - parts):
            folder = posixpath.dirname(name.removeprefix(root))
            own = tuple(whole.get(name) or beside.get(name, ()))
            item = Item(name, name, posixpath.join(folder, ""), sizes.get(name, 0), opener, own)
            if name.lower().endswith(".zip") and not zipped:
                yield from self._one(item, f"{item.folder}{PurePosixPath(name).stem}/")
            elif name in whole or self._wanted(item):
                yield item
            else:
                self.left_out.append(shown(name))

    def _wanted(self, item: Item) -> bool:
        """By its name or, as crawlers save pictures under any, by its first bytes."""
        if item.name.lower().endswith((*_SUFFIXES, *[".txt"] * self.texts)):
            return True
        if item.opener is _object and PurePosixPath(item.name).suffix:
            return False  # a look would cost a request
        opener: Callable[..., IO[bytes]] = item.opener or _file  # type: ignore[assignment]
        with suppress(OwnmarkError, OSError, RuntimeError, zipfile.BadZipFile):
            with opener(item.name) as file:
                head = file.read(forms.HEAD_BYTES)
            overview = item.name.lower().endswith((".ovr", ".msk"))
            return not overview and bool(forms.form_of(head) or head.startswith(b"%PDF-"))
        return False

    def _walk(self, root: str) -> dict[str, int]:
        def refuse(error: OSError) -> None:
            fault = f"{shown(error.filename)} cannot be read: {error.strerror}."
            self.items.append(Item(error.filename, error.filename, fault=fault))

        found: dict[str, int] = {}
        for folder, folders, names in os.walk(root, onerror=refuse):
            folders[:] = [name for name in folders if not _hidden(name)]
            found |= _sized(posixpath.join(folder, name) for name in names)
            if len(found) > MAX_FILES:
                break
        return found


def _archive(item: Item) -> zipfile.ZipFile:
    try:
        if not item.opener:
            return zipfile.ZipFile(item.name)
        with buckets.reaching(item.name) as store:
            return zipfile.ZipFile(store.open(item.name, block_size=1 << 20))
    except (OSError, zipfile.BadZipFile) as error:
        raise DataError(f"{item.label} cannot be opened as a zip file: {cause(error)}") from error


def _file(name: str) -> IO[bytes]:
    return Path(name).open("rb")


@contextmanager
def _object(url: str) -> Iterator[IO[bytes]]:
    with buckets.reaching(url) as store, store.open(url, cache_type="none") as file:
        yield file


def _sized(names: Iterable[str]) -> dict[str, int]:
    """Plain files only. Opening a pipe would hang."""
    return {name: Path(name).stat().st_size for name in filter(os.path.isfile, names)}


def _hidden(part: str) -> bool:
    return is_clutter(part) and part not in (".", "..")


def _raster(name: str) -> bool:
    return name.lower().endswith((*forms.SUFFIXES["TIFF"], *forms.SUFFIXES["JPEG 2000"]))


def _fixed_part(pattern: str) -> str:
    return "".join(f"{p}/" for p in takewhile(lambda p: not glob.has_magic(p), pattern.split("/")))


def _model_folders(names: list[str]) -> dict[str, list[str]]:
    """Each outermost one, with all the files under it."""
    own = defaultdict(list)
    for name in names:
        own[posixpath.dirname(name)].append(posixpath.basename(name))
    roots = {folder for folder, files in own.items() if folder and models.is_model_folder(files)}
    found = defaultdict(list)
    for name in names if roots else ():
        cuts = (name[:end] for end, letter in enumerate(name) if letter == "/")
        if root := next((each for each in cuts if each in roots), None):
            found[root].append(name)
    return found
