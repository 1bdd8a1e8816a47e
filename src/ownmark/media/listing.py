"""What there is to mark or verify in folders, globs, zip files and buckets."""

import glob
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO

from ownmark.errors import DataError, OwnmarkError
from ownmark.media import buckets, contents, forms, globs, sidecars, urls, zips
from ownmark.media.files import is_clutter
from ownmark.media.models import files as models
from ownmark.media.sources import READ_ERRORS, Item, Opener, is_undecodable, shown
from ownmark.media.walking import Walk

MAX_FILES = 2_000_000
_SUFFIXES = (*models.SUFFIXES, *forms.FORM_OF_SUFFIX, ".pdf")
_REQUESTS_AT_ONCE, _OBJECTS_AT_A_TIME = 8, 1024


class _Role(Enum):
    """What a listing does with a file."""

    ITEM = auto()
    ZIP = auto()
    LEFT_OUT = auto()  # with a note
    IGNORED = auto()  # a system's own file, or a part of another item


_Judged = tuple[Item, _Role]


@dataclass
class Listing:
    """Of suspects, all that could hold a copy is an item, if only to say that it is untested.

    Of sources, a .txt is wanted too, and hidden files and formats that are not read are left out.
    """

    sources: bool = False
    items: list[Item] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    given: list[str] = field(default_factory=list)
    many: bool = False  # whether this is a batch, even if it has one item

    def __post_init__(self) -> None:
        self._archive = lru_cache(8)(zips.opened)

    @classmethod
    def of(cls, locations: Iterable[str | os.PathLike[str]], sources: bool = False) -> "Listing":
        """Each item once, in order. Whatever holds no others stands for itself."""
        given = [os.fspath(each) for each in locations]
        listing = cls(sources, given=given, many=len(given) > 1)
        found = {item.location: item for each in given for item in listing._at(each)}
        listing.items = list(found.values())
        return listing

    def _at(self, location: str) -> list[Item]:
        if urls.is_uri(location) or not location:
            return [Item(location, location)]
        try:
            found = list((self._remote if buckets.is_object(location) else self._local)(location))
        except OwnmarkError as error:
            return [Item(location, location, fault=str(error))]
        empty = f"{shown(location)} holds no image, PDF or model."
        return list(map(_under_a_valid_name, found)) or [Item(location, location, fault=empty)]

    def _local(self, location: str) -> Iterator[Item]:
        path = os.path.expanduser(location)  # noqa: PTH111 (it stays as it was typed)
        walk = Walk(hidden=not self.sources, limit=MAX_FILES)
        root, pattern = ("", "") if os.path.lexists(path) else globs.split(path, os.path.isdir)
        if pattern:
            walk.add_matches(root, pattern)
            if not (walk.sizes or walk.unreadable or walk.links):
                raise DataError(f"{shown(location)} does not exist, and matches no file.")
        elif os.path.isdir(path):  # noqa: PTH112 (which takes a name that is too long)
            walk.add_folder(root := posixpath.join(path, ""))
            own = (name.removeprefix(root) for name in walk.sizes)
            if models.is_model_folder([name for name in own if "/" not in name]):
                yield Item(location, root[:-1], parts=tuple(walk.sizes))
                return
        else:
            yield from self._named(_lone_file(location, path))
            return
        yield from self._among(walk.sizes, root, None)
        for name, why in sorted(walk.unreadable.items()):
            yield Item(name, name, fault=f"{shown(name)} cannot be read: {why}.")
        for link in (Item(name, name) for name in sorted(walk.links)):
            if self.sources:
                self.left_out.append(link.label)
            else:
                yield _untested(link, "is a link that was not followed. Find its target")

    def _remote(self, url: str) -> Iterator[Item]:
        with buckets.reaching(url) as store:
            if not url.endswith("/") and store.isfile(url):
                parts = tuple(sidecars.of(url, store.isfile))
                return self._named(Item(url, url, "", store.size(url), _object, parts))
            root, pattern = globs.split(posixpath.join(url, ""), store.isdir)
            if pattern := pattern.rstrip("/"):
                found = store.glob(glob.escape(root) + pattern, detail=True)
                for name, each in list(found.items()):
                    if each["type"] == "directory" and "**" not in pattern:
                        found |= store.find(name, detail=True)
            else:
                found, root = store.find(url, detail=True), posixpath.join(url, "")
                if not (found or store.exists(url)):
                    raise FileNotFoundError(url)
        names = {buckets.PREFIX + n: f["size"] for n, f in found.items() if f["type"] == "file"}
        return self._among(names, root, _object)

    def _named(self, item: Item) -> Iterator[Item]:
        if item.name.lower().endswith(".zip") and self._judged(item)[1] is _Role.ZIP:
            return self._members(item, "")
        return iter([item])

    def _members(self, item: Item, folder: str) -> Iterator[Item]:
        self.many = True
        try:
            members = zips.members(self._archive(item), item)
        except DataError as error:
            yield replace(item, fault=str(error))
            return

        def opener(name: str) -> IO[bytes]:
            return zips.open_member(self._archive(item), members[name])

        sizes = {name: each.file_size for name, each in members.items()}
        earlier = len(self.left_out)
        found = list(self._among(sizes, "", opener, within=f"{item.location}/"))
        if not item.name.lower().endswith(".zip"):  # nobody thinks of an office file's parts
            self.left_out[earlier:] = [] if found else [item.label]
        yield from (replace(each, folder=folder + each.folder) for each in found)

    def _among(
        self, sizes: Mapping[str, int], root: str, opener: Opener | None, within: str = ""
    ) -> Iterator[Item]:
        """`within` is the location of the zip that they lie in."""
        self.many = True
        if len(sizes) > MAX_FILES:
            place = shown(within or root or ".")
            raise DataError(f"{place} is past the limit of {MAX_FILES:,} files. Give it in parts.")
        names = sorted(n for n in sizes if not (self.sources and _hidden(n.removeprefix(root))))
        whole = _model_folders(names)
        exists = sizes.__contains__ if opener else os.path.isfile
        beside = {n: found for n in names if _raster(n) and (found := sidecars.of(n, exists))}
        parts = {part for each in (*whole.values(), *beside.values()) for part in each}

        def judged(name: str) -> _Judged:
            folder = posixpath.join(posixpath.dirname(name.removeprefix(root)), "")
            own = tuple(whole.get(name) or beside.get(name, ()))
            item = Item(within + name, name, folder, sizes.get(name, 0), opener, own)
            overview = name.lower().endswith((".ovr", ".msk"))
            if name in whole:
                return item, _Role.ITEM
            if name in parts:
                stray = not (self.sources or overview) and self._is_stray_picture(item)
                return item, _Role.ITEM if stray else _Role.IGNORED
            if overview and (self.sources or (_raster(name[:-4]) and name[:-4] in sizes)):
                return item, _Role.LEFT_OUT
            return self._judged(item)

        for item, role in _each(judged, sorted({*names, *whole}), remote=opener is _object):
            if role is _Role.ITEM:
                yield item
            elif role is _Role.ZIP and not within:
                yield from self._members(item, f"{item.folder}{PurePosixPath(item.name).stem}/")
            elif role is _Role.ZIP and not self.sources:
                yield _untested(item, "is a zip in a zip, which is not opened. Unpack it")
            elif role is not _Role.IGNORED:
                self.left_out.append(item.label)

    def _judged(self, item: Item) -> _Judged:
        """By its name or, as crawlers save pictures under any, by its content."""
        name = posixpath.basename(item.name)
        named = name.lower().endswith((*_SUFFIXES, *[".txt"] * self.sources))
        named_zip = name.lower().endswith(".zip")
        if named and not is_clutter(name):
            return item, _Role.ITEM
        try:
            with (item.opener or _file)(item.name) as file:
                head = file.read(contents.HEAD_BYTES)
                if is_clutter(name) and contents.is_system_file(name, head):
                    return item, _Role.IGNORED
                if named or contents.is_picture_or_pdf(head):
                    return item, _Role.ITEM
                if named_zip or (contents.is_zip(head) and not self.sources):
                    return item, _Role.ZIP
                if not self.sources and (doubt := contents.doubt(head, file, item.size)):
                    return _untested(item, doubt), _Role.ITEM
        except (OwnmarkError, *READ_ERRORS) as error:
            if named_zip:  # opening it says why
                return item, _Role.ZIP
            if not self.sources:
                return replace(item, fault=item.unreadable(error)), _Role.ITEM
        return item, _Role.IGNORED if _hidden(item.folder + name) else _Role.LEFT_OUT

    def _is_stray_picture(self, part: Item) -> bool:
        """Whether what seems a sidecar, or a part of a model, is a picture or a PDF."""
        try:
            with (part.opener or _file)(part.name) as file:
                return contents.is_picture_or_pdf(file.read(contents.HEAD_BYTES))
        except (OwnmarkError, *READ_ERRORS):
            return False  # the item that it belongs to fails for it


def _each(judge: Callable[[str], _Judged], names: list[str], remote: bool) -> Iterator[_Judged]:
    """In order. A look at an object is mostly waiting, so several are made at once."""
    if not remote:
        yield from map(judge, names)
        return
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        for start in range(0, len(names), _OBJECTS_AT_A_TIME):
            yield from threads.map(judge, names[start : start + _OBJECTS_AT_A_TIME])


def _untested(item: Item, why: str) -> Item:
    return replace(item, fault=f"{item.label} {why}, and verify that.", untested=True)


def _lone_file(location: str, path: str) -> Item:
    if not os.path.isfile(path):  # noqa: PTH113 (which takes a name that is too long)
        return Item(location, path)
    parts = sidecars.of(path, os.path.isfile) if is_undecodable(path) else ()
    return Item(location, path, size=Path(path).stat().st_size, parts=tuple(parts))


def _under_a_valid_name(item: Item) -> Item:
    """A file whose path is not UTF-8 is fetched, as a zip's member is, and so gets another."""
    fetch = not item.opener and is_undecodable(item.name) and os.path.lexists(item.name)
    return replace(item, opener=_file) if fetch else item


def _file(name: str) -> IO[bytes]:
    return Path(name).open("rb")


@contextmanager
def _object(url: str) -> Iterator[IO[bytes]]:
    with buckets.reaching(url) as store, store.open(url, cache_type="none") as file:
        yield file


def _hidden(path: str) -> bool:
    return any(is_clutter(part) and part not in (".", "..") for part in path.split("/"))


def _raster(name: str) -> bool:
    return name.lower().endswith((*forms.SUFFIXES["TIFF"], *forms.SUFFIXES["JPEG 2000"]))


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
