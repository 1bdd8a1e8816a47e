"""A local index of the ledger, made from entries whose signatures held. It can always be rebuilt.

It answers counts and lists by itself. A verdict takes from it only where to look.
"""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ownmark.errors import VaultError
from ownmark.registry.records import Entry, Issue

_VERSION = 2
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
CREATE TABLE memos (topic, through, content, PRIMARY KEY (topic, through));
CREATE TABLE records (entry INTEGER, position INTEGER, kind, {_COLUMNS}, body);
{"".join(f"CREATE INDEX by_{k} ON records ({k}, kind, entry) WHERE {k} NOT NULL;" for k in _KEYS)}
PRAGMA user_version = {_VERSION};
COMMIT;
"""

Where = Mapping[str, str]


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
        try:
            if self._rows("PRAGMA user_version") == [(_VERSION,)]:
                return
        except sqlite3.DatabaseError:
            pass
        self.clear()

    def clear(self) -> None:
        vars(self).pop("_connection", None)
        self._path.unlink(missing_ok=True)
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
                (
                    (made.lastrowid, position, record.kind, *map(vars(record).get, _KEYS), body)
                    for position, record in enumerate(entry.records)
                    for body in [record.model_dump_json() if record.kind == "issue" else None]
                ),
            )
            database.executemany(
                "INSERT INTO totals VALUES (?,?,?,1) ON CONFLICT DO UPDATE SET total = total + 1",
                ((each.kind, each.name, each.scheme) for each in entry.records),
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
        text = "fold(recipient || ' ' || name || ' ' || (body ->> 'origin') || ' ' || copy_id)"
        tests = "".join(f" AND instr({text}, :word{number})" for number in range(len(words)))
        query = (
            f"SELECT body FROM {_source(where)} WHERE {_condition(where)}{tests} "
            "ORDER BY rowid DESC LIMIT :last"
        )
        given = {f"word{number}": word.casefold() for number, word in enumerate(words)}
        rows = self._rows(query, {**where, **given, "last": last})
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
        """What was worked out from the entries, each up to the one with that number."""
        return self._rows("SELECT through, content FROM memos WHERE topic = ? ORDER BY 1", [topic])

    def keep(self, topic: str, through: int, content: bytes) -> None:
        self._rows("REPLACE INTO memos VALUES (?, ?, ?)", [topic, through, content])

    def _rows(self, query: str, given: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        with self._open() as database:
            return database.execute(query, given).fetchall()

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
        connection.create_function("fold", 1, str.casefold)
        return connection

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connection as database:
                yield database
        except sqlite3.OperationalError as error:  # a full disk, say. Damage is another class
            raise VaultError(f"The index {self._path} cannot be used: {error}.") from error


def _source(where: Where) -> str:
    return next((f"records INDEXED BY by_{key}" for key in _KEYS if key in where), "records")


def _condition(where: Where) -> str:
    return " AND ".join(f"{key} = :{key}" for key in ("kind", *_KEYS) if key in where)
