"""Where each copy goes. All of it is checked before any work starts."""

import os
import re
import sqlite3
import threading
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ownmark.errors import OutputError, UsageError
from ownmark.media import buckets
from ownmark.media.files import sha256_of, write_atomically
from ownmark.media.models.files import SUFFIXES as MODEL_SUFFIXES
from ownmark.media.sources import is_undecodable, shown
from ownmark.registry.models import PREFIX, registered_name, split_uri

_MAX_FILE_NAME_BYTES = 255
_FIELD = re.compile(r"\{(\w*)\}")
_PATHS = ("file", "stem")  # the fields that may hold folders


def fields(folder: str, stem: str, suffix: str) -> dict[str, str]:
    return {"file": folder + stem + suffix, "stem": folder + stem}


def named(template: str, recipients: Sequence[str], fields: Mapping[str, str]) -> dict[str, str]:
    """Each recipient's output, which no other shares."""
    outputs: dict[str, str] = {}
    taken: dict[str, str] = {}
    for recipient in recipients:
        output = fill(template, {"to": recipient, **fields})
        output = os.path.expanduser(output)  # noqa: PTH111 (the path stays as it was typed)
        if is_undecodable(output):  # the ledger could not record it
            raise OutputError(f"{shown(output)} is not a UTF-8 name. Choose another --out.")
        if (other := taken.setdefault(_folded(output), recipient)) != recipient:
            raise OutputError(
                f"{other} and {recipient} would share the output {output}. "
                "Put {to} in --out, and give recipients names that differ by more than case."
            )
        outputs[recipient] = output
    return outputs


def plan(
    template: str,
    recipients: Sequence[str],
    fields: Mapping[str, str],
    source: str,
    endings: Sequence[str],
) -> dict[str, str]:
    """The same, where each is a path with one of these endings, or models:/NAME if listed."""
    outputs = named(template, recipients, fields)
    for output in outputs.values():
        if template.startswith(PREFIX) and PREFIX in endings:
            name = registered_name(output)
            if source.startswith(PREFIX) and name == split_uri(source)[0]:
                raise OutputError(f"{output} is the source. Give the copies another name.")
            continue
        suffix = Path(output).suffix.lower()
        folder = "" in endings and suffix not in MODEL_SUFFIXES and not buckets.is_object(output)
        if not (folder or (suffix and suffix in endings)) or output.startswith(PREFIX):
            suffixes = ", ".join(each for each in endings if each not in ("", PREFIX))
            raise UsageError(
                f"{output} names no format for this copy. End --out in {suffixes}"
                + (f", or write {PREFIX}NAME to register it." if PREFIX in endings else ".")
            )
    return outputs


def fill(template: str, values: Mapping[str, str]) -> str:
    def value(field: re.Match[str]) -> str:
        if field[1] not in values:
            raise UsageError(
                f"--out knows {{to}}, {{name}}, {{file}} and {{stem}}, but not {field[0]}."
            )
        text = values[field[1]]
        parts = text.split("/") if field[1] in _PATHS else [text]
        if text.startswith("~") or any(set(p) & set("/\\") or not p.strip(".") for p in parts):
            raise UsageError(f"{text!r} cannot be part of an output's name: it looks like a path.")
        return text

    return _FIELD.sub(value, template)


def could_give(template: str) -> re.Pattern[str]:
    """It matches the absolute form of any output of this template."""
    return re.compile(".+".join(map(re.escape, _FIELD.split(absolute(template))[::2])), re.DOTALL)


def absolute(place: str) -> str:
    elsewhere = buckets.is_object(place) or place.startswith(PREFIX)
    return place if elsewhere else os.path.realpath(os.path.expanduser(place))  # noqa: PTH111


def check_free(place: str | os.PathLike[str], source: str | os.PathLike[str], force: bool) -> None:
    place, path = os.fspath(place), Path(place)
    if any(len(os.fsencode(part)) > _MAX_FILE_NAME_BYTES for part in path.parts):
        raise OutputError(f"{place} cannot be written: its name is too long.")
    if absolute(place) == absolute(os.fspath(source)):
        raise OutputError(f"{place} is the source, which every later copy is made from.")
    if buckets.is_object(place):
        if not force and buckets.digest_at(place) is not None:
            raise OutputError(f"{place} already exists. Use --force to replace it.")
        return
    if path.is_dir():
        raise OutputError(f"{place} cannot be written: it is a folder that already exists.")
    if os.path.lexists(path) and not force:
        raise OutputError(f"{place} already exists. Use --force to replace it.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise OutputError(f"{place} cannot be written: {folder} is not a writable folder.")


def digest_at(place: str) -> str | None:
    if buckets.is_object(place):
        return buckets.digest_at(place)
    return sha256_of(Path(place)) if os.access(place, os.R_OK) else None


def publish(place: str, file: Path, force: bool) -> None:
    if buckets.is_object(place):
        buckets.put(place, file, replace=force)
    else:
        write_atomically(Path(place).expanduser(), file, replace=force)


class Claims:
    """The sources and outputs of a batch. None may replace another, even with --force."""

    def __init__(self, sources: Iterable[str]) -> None:
        self._lock = threading.Lock()
        self._taken = sqlite3.connect("", check_same_thread=False)  # on disk, so memory stays flat
        self._taken.execute("CREATE TABLE taken (place PRIMARY KEY, source) WITHOUT ROWID")
        rows = ((_claim(each), None) for each in sources)
        self._taken.executemany("REPLACE INTO taken VALUES (?, ?)", rows)

    def take(self, source: str, places: Iterable[str]) -> None:
        claims = {_claim(place): place for place in places}
        with self._lock:
            for claim, place in claims.items():
                query = "SELECT source FROM taken WHERE place = ?"
                if other := self._taken.execute(query, [claim]).fetchone():
                    whose = f"also the output of {other[0]}" if other[0] else "one of the sources"
                    raise OutputError(f"{place} is {whose}. Rename one of them, or change --out.")
            self._taken.executemany(
                "INSERT INTO taken VALUES (?, ?)", ((c, source) for c in claims)
            )

    def close(self) -> None:
        self._taken.close()


def _claim(place: str) -> bytes:
    return os.fsencode(_folded(absolute(place)))


def _folded(place: str) -> str:
    """Some disks take names that differ only in case, or in how an accent is coded, for one."""
    return unicodedata.normalize("NFC", place).casefold()
