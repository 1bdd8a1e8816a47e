"""A local index of the ledger. It only says where records are, and can always be rebuilt."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ownmark.registry.records import Entry

_KEYS = ("kind", "name", "source", "scheme", "recipient", "copy_id", "sha256", "origin_sha256")
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS entries (digest TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS parents (digest TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS records (entry INTEGER, position INTEGER, {", ".join(_KEYS)});
""" + "".join(
    f"CREATE INDEX IF NOT EXISTS by_{key} ON records ({key}, kind) WHERE {key} IS NOT NULL;"
    for key in _KEYS[1:]
)


_TESTS = {key: f"{key} = :{key}" for key in _KEYS} | {
    "address": "copy_id BETWEEN :address AND :address || 'g'"  # an id's first hex digits
}


def _condition(where: dict[str, str]) -> str:
    return " AND ".join(_TESTS[key] for key in where)


class Index:
    def __init__(self, path: Path) -> None:
        self._path = path

    def entries(self) -> set[str]:
        return self._digests("entries")

    def parents(self) -> set[str]:
        return self._digests("parents")

    def add(self, digest: str, entry: Entry) -> None:
        with self._open() as database:
            row = database.execute("INSERT INTO entries VALUES (?)", (digest,)).lastrowid
            database.executemany("REPLACE INTO parents VALUES (?)", [(p,) for p in entry.parents])
            database.executemany(
                f"INSERT INTO records VALUES (?, ?{', ?' * len(_KEYS)})",
                (
                    (row, position, *map(vars(record).get, _KEYS))
                    for position, record in enumerate(entry.records)
                ),
            )

    def find(self, **where: str) -> list[tuple[str, int]]:
        """The entry and position of each record with these values, oldest first."""
        query = (
            "SELECT digest, position FROM records JOIN entries ON entries.rowid = entry "
            f"WHERE {_condition(where)} ORDER BY entry, position"
        )
        with self._open() as database:
            return database.execute(query, where).fetchall()

    def count(self, **where: str) -> int:
        query = f"SELECT count(*) FROM records WHERE {_condition(where)}"
        with self._open() as database:
            return int(database.execute(query, where).fetchone()[0])

    def _digests(self, table: str) -> set[str]:
        with self._open() as database:
            return {digest for (digest,) in database.execute(f"SELECT digest FROM {table}")}

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=60)) as database:
            database.executescript(_SCHEMA)
            with database:
                yield database
