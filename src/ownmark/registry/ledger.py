"""The ledger: signed entries, each a run of one MLflow experiment.

Anyone who can write to MLflow can add, change or delete runs. So an entry counts only under the
owner's signature, names the entries before it, and the vault remembers the newest.
"""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from mlflow.entities import RunInfo
from pydantic import BaseModel, ValidationError

from ownmark.errors import LedgerError, StoreError, VaultError, cause
from ownmark.keys import Key, PublicKey
from ownmark.media.files import write_atomically
from ownmark.registry.folders import OWNER_FILE
from ownmark.registry.index import Index
from ownmark.registry.records import (
    Entry,
    Record,
    Sealed,
)
from ownmark.registry.store import Store

R = TypeVar("R", bound=Record)

MEMORY_FILE = "ledger.json"
_EXPERIMENT_PREFIX = "ownmark-ledger-"
_ENTRY_FILE = "entry.json"
_SIGNATURE_FILE = "entry.sig"
_ENTRY_TAG = "ownmark.entry"
_SIGNED_AS = b"ownmark ledger entry\n"


class Memory(BaseModel, frozen=True):
    """What a vault remembers of its ledger."""

    owner: str
    store: str
    heads: tuple[str, ...] = ()


def holds_a_ledger(store: Store) -> bool:
    """Whether any key has one there. Vaults may share a server."""
    with store.errors():
        named = f"name LIKE '{_EXPERIMENT_PREFIX}%'"
        return bool(store.client.search_experiments(filter_string=named, max_results=1))


def _stated(kind: type[R], where: Mapping[str, str | None]) -> dict[str, str]:
    stated = {key: value for key, value in where.items() if value is not None}
    return {"kind": kind.model_fields["kind"].default, **stated}


class Ledger:
    def __init__(self, store: Store, owner: PublicKey, home: Path, *, create: bool = False) -> None:
        self._store, self.owner, self._home = store, owner, home
        self._index = Index(home / "index.db")
        self._lock = FileLock(home / "ledger.lock")
        self._runs: dict[str, RunInfo] = {}
        self._read: dict[str, Entry] = {}
        with self._lock:
            self._experiment = self._locate(create)
            try:
                self._catch_up()
            except sqlite3.DatabaseError:
                (home / "index.db").unlink()
                self._catch_up()

    def find(self, kind: type[R], **where: str | None) -> list[R]:
        """Records, oldest first, each read from MLflow under its signature."""
        places = self._index.find(**_stated(kind, where))
        records = (self._entry(digest).records[position] for digest, position in places)
        return [record for record in records if isinstance(record, kind)]

    def count(self, kind: type[R], **where: str | None) -> int:
        return self._index.count(**_stated(kind, where))

    def sealed(self, record: Sealed, part: str) -> bytes:
        """The file with the digest `part`, from the record's entry."""
        places = self._index.find(kind=record.kind, name=record.name, source=record.source)
        digest = next(d for d, position in places if self._entry(d).records[position] == record)
        return self._fetch(digest, f"{part}.sealed")

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Up to date with this vault's other writers, and with none until the block ends."""
        with self._lock:
            if not self._index.entries() <= self._runs.keys():
                self._catch_up()
            yield

    def append(
        self, key: Key, records: Sequence[Record], sealed: Mapping[str, bytes] | None = None
    ) -> None:
        with self.exclusive(), self._store.errors():
            entry = Entry(parents=self._heads(), records=tuple(records))
            body = entry.model_dump_json().encode()
            digest = hashlib.sha256(body).hexdigest()
            title = f"{records[-1].kind} {records[-1].name}"
            run = self._store.client.create_run(self._experiment, run_name=title).info
            for name, content in (sealed or {}).items():
                self._store.put(run, f"{name}.sealed", content)
            self._store.put(run, _ENTRY_FILE, body)
            self._store.put(run, _SIGNATURE_FILE, key.sign(_SIGNED_AS + body))
            # The tag commits the entry. A run that was cut off before it is no part of the ledger.
            self._store.client.set_tag(run.run_id, _ENTRY_TAG, digest, synchronous=True)
            self._store.end(run.run_id)
            self._runs[digest] = run
            self._index.add(digest, self._entry(digest))
            self._remember()

    def _locate(self, create: bool) -> str:
        fingerprint, memory = self.owner.fingerprint, self._memory()
        if memory and memory.owner != fingerprint:
            raise VaultError(
                f"The key in {self._home} is the wrong key: it is {fingerprint}, and this vault's "
                f"ledger belongs to {memory.owner}. Restore the right key from its backup."
            )
        name = _EXPERIMENT_PREFIX + fingerprint
        if found := self._store.find_experiment(name):
            return str(found.experiment_id)
        if memory:
            raise LedgerError(
                f"This vault's ledger is at {memory.store}, and {self._store.label} does not "
                "hold it. Set MLFLOW_TRACKING_URI to the store that does."
            )
        others = holds_a_ledger(self._store)
        if not create or (others and self._store.embedded):
            raise LedgerError(
                f"{self._store.label} holds no ledger of the key {fingerprint}"
                + (", only of another. Is this the wrong key?" if others else ".")
                + " Check OWNMARK_HOME and MLFLOW_TRACKING_URI."
            )
        return self._store.experiment_id(name)

    def _catch_up(self) -> None:
        self._runs = self._list()
        indexed = self._index.entries()
        for digest in self._runs:
            if digest not in indexed:
                self._index.add(digest, self._entry(digest, keep=False))
        memory = self._memory()
        expected = indexed | self._index.parents() | set(memory.heads if memory else ())
        if missing := sorted(expected - self._runs.keys()):
            raise LedgerError(
                f"The ledger at {self._store.label} has records missing: {len(missing)} of its "
                f"entries, {missing[0][:12]} among them. Restore the deleted runs of the "
                f"experiment {_EXPERIMENT_PREFIX}{self.owner.fingerprint}, or the store's backup."
            )
        self._remember()

    def _list(self) -> dict[str, RunInfo]:
        runs: dict[str, RunInfo] = {}
        token = None
        while True:
            with self._store.errors():
                page = self._store.client.search_runs(
                    [self._experiment], order_by=["attributes.start_time ASC"], page_token=token
                )
            for run in page:
                if digest := run.data.tags.get(_ENTRY_TAG):
                    runs.setdefault(digest, run.info)
            if not (token := page.token):
                return runs

    def _entry(self, digest: str, keep: bool = True) -> Entry:
        if digest in self._read:
            return self._read[digest]
        body, signature = self._fetch(digest, _ENTRY_FILE), self._fetch(digest, _SIGNATURE_FILE)
        genuine = self.owner.signed(_SIGNED_AS + body, signature)
        if not genuine or hashlib.sha256(body).hexdigest() != digest:
            raise LedgerError(
                f"The ledger record in run {self._runs[digest].run_id} at {self._store.label} was "
                "tampered with or forged: its signature does not hold. Restore it from a backup."
            )
        try:
            entry = Entry.model_validate_json(body)
        except ValidationError as error:
            raise LedgerError("The ledger was written by a newer Ownmark. Upgrade.") from error
        if keep:
            self._read[digest] = entry
        return entry

    def _fetch(self, digest: str, name: str) -> bytes:
        if digest not in self._runs:  # another process has just indexed it
            self._runs = self._list()
        try:
            return self._store.get(self._runs[digest], name)
        except StoreError as error:
            raise LedgerError(
                f"The ledger file {name} of run {self._runs[digest].run_id} is missing or "
                f"cannot be read. {error}"
            ) from error

    def _heads(self) -> tuple[str, ...]:
        return tuple(sorted(self._index.entries() - self._index.parents()))

    def _memory(self) -> Memory | None:
        path = self._home / MEMORY_FILE
        try:
            return Memory.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValidationError as error:
            raise VaultError(f"{path} is damaged; restore or delete it. {cause(error)}") from error

    def _remember(self) -> None:
        if not (self._home / OWNER_FILE).exists():
            write_atomically(self._home / OWNER_FILE, self.owner.raw.hex().encode(), replace=True)
        memory = Memory(owner=self.owner.fingerprint, store=self._store.label, heads=self._heads())
        if memory != self._memory():
            content = memory.model_dump_json(indent=1).encode()
            write_atomically(self._home / MEMORY_FILE, content, replace=True)
