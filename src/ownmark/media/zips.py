"""The members of a zip file that may be a stranger's."""

import posixpath
import zipfile
from collections import Counter
from typing import IO

from ownmark.errors import DataError, cause
from ownmark.media import buckets
from ownmark.media.sources import READ_ERRORS, Item

MAX_MEMBER_BYTES = 64 << 30
MAX_MEMBER_EXPANSION = 1000  # of a large member. Deflate itself stops at 1,032
MAX_EXPANSION = 200  # of a large zip, all members together
_LARGE_MEMBER, _LARGE_ZIP = 256 << 20, 2 << 30


def opened(item: Item) -> zipfile.ZipFile:
    try:
        if not item.opener:
            return zipfile.ZipFile(item.name)
        with buckets.reaching(item.name) as store:
            return zipfile.ZipFile(store.open(item.name, block_size=1 << 20))
    except READ_ERRORS as error:
        raise DataError(f"{item.label} cannot be opened as a zip file: {cause(error)}") from error


def members(archive: zipfile.ZipFile, item: Item) -> dict[str, zipfile.ZipInfo]:
    """Each file by its name. Where several share a name, the later ones get a number."""
    total = sum(each.file_size for each in archive.infolist())
    if total > max(_LARGE_ZIP, MAX_EXPANSION * item.size):
        raise DataError(
            f"{item.label} would grow to {total >> 20:,} MiB, past the limit for a zip."
        )
    found: dict[str, zipfile.ZipInfo] = {}
    repeats: Counter[str] = Counter()
    for each in archive.infolist():
        name = stated = each.filename.replace("\\", "/")
        while name in found:
            repeats[stated] += 1
            stem, suffix = posixpath.splitext(stated)
            name = f"{stem} ({repeats[stated] + 1}){suffix}"
        if not name.endswith("/"):
            found[name] = each
    return found


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    size, packed = member.file_size, member.compress_size
    if size > min(MAX_MEMBER_BYTES, max(_LARGE_MEMBER, MAX_MEMBER_EXPANSION * packed)):
        raise OSError(f"it would grow to {size >> 20:,} MiB, past the limit for a zip")
    check_method(member)
    return archive.open(member)


def check_method(member: zipfile.ZipInfo) -> None:
    """zipfile unpacks bzip2 and LZMA without a bound, whatever size a member states."""
    if member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        raise OSError("it is packed with bzip2 or LZMA. Unpack the zip first")
