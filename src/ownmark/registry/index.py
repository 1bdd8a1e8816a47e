"""A local index of the ledger, made from entries whose signatures held. It can always be rebuilt.

It answers counts and lists by itself. A verdict takes from it only where to look.
"""

import shlex
import sqlite3
import threading
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from ownmark.errors import VaultError
from ownmark.registry.privacy import PRIVATE_FILE
from ownmark.registry.records import Entry, Issue

_VERSION = 3
_CHECKED_BYTES = 2 << 20  # an index up to this size is checked whole each time it is opened
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
# The narrowest first, since a query goes by the first that it states.
_KEYS = ("copy_id", "sha256", "origin_sha256", "source", "recipient", "scheme", "name")
_COLUMNS = ", ".join(_KEYS)
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE entries (number INTEGER PRIMARY KEY, digest TEXT UNIQUE, run, place, head);
CREATE INDEX by_place ON entries (place);
CREATE INDEX by_head ON entries (head) WHERE head;
CREATE TABLE awaited (digest TEXT PRIMARY KEY);
CREATE TABLE bookmark (token, place, digest);
CREATE TABLE totals (kind, name, scheme, total, PRIMARY KEY (kind, name, scheme));
CREATE TABLE memos (topic, through, content, checksum, PRIMARY KEY (topic, through));
CREATE TABLE records (entry INTEGER, position INTEGER, kind, {_COLUMNS}, body);
{"".join(f"CREATE INDEX by_{k} ON records ({k}, kind, entry) WHERE {k} NOT NULL;" for k in _KEYS)}
PRAGMA user_version = {_VERSION};
COMMIT;
"""

Where = Mapping[str, str]


class DamagedIndexError(VaultError):
    """The index was found damaged while it was in use, and was removed."""


class Bookmark(NamedTuple):
    """The start of the last page of MLflow's list of entries."""

    token: str | None = None
    place: int = 0
    digest: str | None = None


class Place(NamedTuple):
    number: int  # of the entry, in the order of indexing
    digest: str
    position: int


class Index:
    def __init__(self, path: Path) -> None:
        """One that is absent, damaged or of another layout starts empty."""
        self._path, self._lock = path, threading.Lock()
        self._damaged = False
        with suppress(DamagedIndexError):
            if self._rows("PRAGMA user_version") == [(_VERSION,)] and (
                path.stat().st_size > _CHECKED_BYTES or self._is_consistent()
            ):
                return
        self._remove()
        with self._open() as database:
            database.executescript(_SCHEMA)

    def add(self, digest: str, run_id: str, entry: Entry) -> None:
        with self._open() as database:
            run = database.execute
            head = not run("DELETE FROM awaited WHERE digest = ?", [digest]).rowcount
            made = run("INSERT INTO entries VALUES (NULL, ?, ?, NULL, ?)", [digest, run_id, head])
            for parent in entry.parents:
                if not run("UPDATE entries SET head = 0 WHERE digest = ?", [parent]).rowcount:
                    run("REPLACE INTO awaited VALUES (?)", [parent])
            database.executemany(
                f"INSERT INTO records VALUES (?, ?, ?{', ?' * len(_KEYS)}, ?)",
                ((made.lastrowid, *row) for row in _rows_of(entry)),
            )
            database.executemany(
                "INSERT INTO totals VALUES (?, ?, ?, 1) "
                "ON CONFLICT (kind, name, scheme) DO UPDATE SET total = total + 1",
                ((each.kind, each.name, each.scheme) for each in entry.records),
            )

    def check(self, entries: Iterable[tuple[str, Entry]]) -> None:
        """Raise unless it holds exactly the records of these entries, each given by its digest."""
        # Sums of hashes compare them in any order, without holding them all.
        expected = {d: sum(map(hash, _rows_of(entry))) for d, entry in entries}
        found: Counter[str] = Counter()
        query = (
            f"SELECT digest, position, kind, {_COLUMNS}, body "
            "FROM records JOIN entries ON number = entry"
        )
        with self._open() as database:
            for digest, *row, body in database.execute(query):
                anew = body and Issue.model_validate_json(body).model_dump_json()
                found[digest] += hash((*row, anew))
        if any(found[each] != total for each, total in expected.items()) or (
            not self._is_consistent()
        ):
            raise VaultError(
                f"The index {self._path} does not agree with the ledger. It is rebuilt once you "
                f"remove it with: rm {shlex.quote(str(self._path))}"
            )

    def run_of(self, digest: str) -> str | None:
        found = self._rows("SELECT run FROM entries WHERE digest = ?", [digest])
        return found[0][0] if found else None

    def heads(self) -> tuple[str, ...]:
        return tuple(sorted(row[0] for row in self._rows("SELECT digest FROM entries WHERE head")))

    def bookmark(self) -> Bookmark:
        return Bookmark(*next(iter(self._rows("SELECT * FROM bookmark")), ()))

    def expected(self, place: int) -> set[str]:
        """The entries that MLflow's list must hold from this place on."""
        query = (
            "SELECT digest FROM entries WHERE place >= ? OR place IS NULL "
            "UNION SELECT digest FROM awaited"
        )
        return {digest for (digest,) in self._rows(query, [place])}

    def settle(self, runs: Mapping[str, str], first: int, bookmark: Bookmark) -> None:
        """Note each listed entry's run and place, and where the next listing may start."""
        with self._open() as database:
            database.executemany(
                "UPDATE entries SET run = ?1, place = ?2 "
                "WHERE digest = ?3 AND (run, place) IS NOT (?1, ?2)",
                ((run, place, digest) for place, (digest, run) in enumerate(runs.items(), first)),
            )
            if bookmark != Bookmark(*database.execute("SELECT * FROM bookmark").fetchone() or ()):
                database.execute("DELETE FROM bookmark")
                database.execute("INSERT INTO bookmark VALUES (?, ?, ?)", bookmark)

    def find(self, where: Where, after: int = 0) -> list[Place]:
        """The records with these values, oldest first."""
        query = (
            f"SELECT number, digest, position FROM {_source(where)} CROSS JOIN entries "
            f"ON number = entry WHERE {_condition(where)} AND entry > :after ORDER BY 1, 3"
        )
        return list(map(Place._make, self._rows(query, {**where, "after": after})))

    def issues(self, where: Where, words: Sequence[str] = (), last: int = -1) -> list[Issue]:
        """Oldest first. Each word must be in its recipient, name, source or id."""
        origin = "json_extract(body, '$.origin')"
        text = f"fold(recipient || ' ' || name || ' ' || {origin} || ' ' || copy_id)"
        tests = "".join(f" AND instr({text}, :word{number})" for number in range(len(words)))
        query = (
            f"SELECT body FROM {_source(where)} WHERE {_condition(where)}{tests} "
            "ORDER BY rowid DESC LIMIT :last"
        )
        given = {f"word{number}": word.casefold() for number, word in enumerate(words)}
        with self._open() as database:
            rows = database.execute(query, {**where, **given, "last": last}).fetchall()
            return [Issue.model_validate_json(body) for (body,) in reversed(rows)]

    def count(self, where: Where) -> int:
        query = f"SELECT count(*) FROM {_source(where)}"
        if where.keys() <= {"kind", "name", "scheme"}:
            query = "SELECT total(total) FROM totals"
        return int(self._rows(f"{query} WHERE {_condition(where)}", where)[0][0])

    def names(self, where: Where) -> list[str]:
        query = f"SELECT name FROM totals WHERE {_condition(where)}"
        return [name for (name,) in self._rows(query, where)]

    def memos(self, topic: str) -> list[tuple[int, bytes]]:
        """What was worked out from the entries, each up to the one with that number.

        If one is damaged or lost, all of the topic's are dropped, and so are worked out again.
        """
        query = "SELECT through, content, checksum FROM memos WHERE topic = ? ORDER BY 1"
        rows, after = self._rows(query, [topic]), 0
        for through, content, checksum in rows:
            if not isinstance(content, bytes) or checksum != _checksum(after, through, content):
                self._rows("DELETE FROM memos WHERE topic = ?", [topic])
                return []
            after = through
        return [(through, content) for through, content, _ in rows]

    def keep(self, topic: str, through: int, content: bytes) -> None:
        query = "SELECT max(through) FROM memos WHERE topic = ? AND through < ?"
        checksum = _checksum(self._rows(query, [topic, through])[0][0] or 0, through, content)
        self._rows("REPLACE INTO memos VALUES (?, ?, ?, ?)", [topic, through, content, checksum])

    def _is_consistent(self) -> bool:
        """Whether SQLite finds it sound, and its totals are those of its entries' records."""
        counted = (
            "SELECT kind, name, scheme, count(*) FROM records "
            "JOIN entries ON number = entry GROUP BY 1, 2, 3"
        )
        with self._open() as database:
            run = database.execute
            run("BEGIN")  # so that another process's entry is in both counts or in neither
            sound = run("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
            run("SELECT checksum FROM memos LIMIT 0")
            return sound and set(run(counted)) == set(run("SELECT * FROM totals"))

    def _remove(self) -> None:
        vars(self).pop("_connection", None)
        self._damaged = False
        for path in (self._path, Path(f"{self._path}-journal")):
            path.unlink(missing_ok=True)

    def _rows(self, query: str, given: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        with self._open() as database:
            return database.execute(query, given).fetchall()

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        self._path.touch(PRIVATE_FILE)
        connection = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
        connection.create_function("fold", 1, str.casefold)
        return connection

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connection as database:
                yield database
        except (sqlite3.DatabaseError, ValidationError, OSError) as error:
            # The low byte is the kind of error. One with no code is about a stored value.
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if isinstance(error, OSError) or code not in _DAMAGE:  # a full disk, say
                raise VaultError(f"The index {self._path} cannot be used: {error}.") from error
            if not self._damaged:  # later, the file there may be another job's sound one
                self._path.unlink(missing_ok=True)
            self._damaged = True
            raise DamagedIndexError(
                f"The index {self._path} was damaged, and has been removed. "
                "Run the command again, and it is rebuilt from the ledger."
            ) from error


def _rows_of(entry: Entry) -> Iterator[tuple[Any, ...]]:
    for position, record in enumerate(entry.records):
        body = record.model_dump_json() if record.kind == "issue" else None
        yield position, record.kind, *map(vars(record).get, _KEYS), body


def _checksum(after: int, through: int, content: bytes) -> int:
    """It covers the number of the memo before, so a gap shows."""
    return zlib.crc32(content, zlib.crc32(f"{after} {through}".encode()))


def _source(where: Where) -> str:
    return next((f"records INDEXED BY by_{key}" for key in _KEYS if key in where), "records")


def _condition(where: Where) -> str:
    return " AND ".join(f"{key} = :{key}" for key in ("kind", *_KEYS) if key in where)
