"""The ledger: signed entries, each a run of one MLflow experiment.

Anyone who can write to MLflow can add, change or delete runs. So an entry counts only under the
owner's signature, names the entries before it, and the vault remembers the newest.
"""

import hashlib
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, TypeVar

from filelock import FileLock
from mlflow.entities import RunInfo, ViewType
from pydantic import BaseModel, StringConstraints, ValidationError

from ownmark.errors import LedgerError, MissingArtifactError, VaultError
from ownmark.keys import Key, PublicKey
from ownmark.media.files import write_atomically
from ownmark.registry import recovery
from ownmark.registry.folders import INDEX_FILE, MEMORY_FILE, OWNER_FILE, stated_owner
from ownmark.registry.index import Bookmark, DamagedIndexError, Index
from ownmark.registry.other_keys import ENTRY_TAG, keys_with_entries, ledgers_on
from ownmark.registry.privacy import PRIVATE_FILE
from ownmark.registry.records import Entry, Issue, Record, Sealed
from ownmark.registry.store import LEDGER_PREFIX, Store

R = TypeVar("R", bound=Record)

_ENTRY_FILE = "entry.json"
_SIGNATURE_FILE = "entry.sig"
_SIGNED_AS = b"ownmark ledger entry\n"
_PAGE, _ENTRIES_KEPT = 100, 8


class Memory(BaseModel, frozen=True):
    """What a vault remembers of its ledger."""

    owner: str
    store: str
    heads: tuple[Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")], ...] = ()


def holds_a_ledger(store: Store) -> bool:
    """Whether any key has one there. Vaults may share a server."""
    return any(ledgers_on(store))


def _stated(kind: type[R], where: Mapping[str, str | None]) -> dict[str, str]:
    stated = {key: value for key, value in where.items() if value is not None}
    return {"kind": kind.model_fields["kind"].default, **stated}


class Ledger:
    def __init__(self, store: Store, owner: PublicKey, home: Path, *, create: bool = False) -> None:
        self._store, self.owner, self._home = store, owner, home
        self._name = LEDGER_PREFIX + owner.fingerprint
        self._lock = FileLock(home / "ledger.lock", mode=PRIVATE_FILE)
        self._entry = lru_cache(_ENTRIES_KEPT)(self._entry_at)
        self._run = lru_cache(_PAGE)(self._run_of)
        with self._lock:
            self._experiment = self._locate(create)
            self.index = Index(home / INDEX_FILE)
            try:
                self._catch_up()
            except DamagedIndexError:
                self.index = Index(home / INDEX_FILE)
                self._catch_up()

    def find(self, kind: type[R], **where: str | None) -> list[R]:
        """Records, oldest first, each read from MLflow under its signature."""
        return [record for _, record in self.since(0, kind, **where)]

    def since(self, entry: int, kind: type[R], **where: str | None) -> Iterator[tuple[int, R]]:
        """Those that the index took in after this many entries, each with its entry's number."""
        for place in self.index.find(_stated(kind, where), entry):
            if isinstance(record := self._entry(place.digest).records[place.position], kind):
                yield place.number, record

    def listed(self, words: str = "", last: int = -1, **where: str | None) -> list[Issue]:
        """As the index has them, which is quick, and enough for anything but a verdict."""
        return self.index.issues(_stated(Issue, where), words.split(), last)

    def count(self, kind: type[R], **where: str | None) -> int:
        return self.index.count(_stated(kind, where))

    def names(self, scheme: str) -> list[str]:
        return self.index.names(_stated(Issue, {"scheme": scheme}))

    def other_keys(self) -> list[str]:
        """The fingerprints of other keys whose ledgers on this store may hold copies now.

        Nothing can be cleared while there are any. This needs only the public key.
        """
        return keys_with_entries(self._store, self._home, self.owner.fingerprint)

    def sealed(self, record: Sealed, part: str) -> bytes:
        """The file with the digest `part`, from the record's entry."""
        where = {"kind": record.kind, "name": record.name, "source": record.source}
        places = self.index.find(where)
        own = next(p for p in places if self._entry(p.digest).records[p.position] == record)
        return self._fetch(own.digest, self._run(own.digest), f"{part}.sealed")

    def exclusive(self, source: str = "") -> AbstractContextManager[object]:
        """No other writer of this vault appends for this source until the block ends."""
        return self._lock

    def append(
        self, key: Key, records: Sequence[Record], sealed: Mapping[str, bytes] | None = None
    ) -> None:
        with self._lock, self._store.errors():
            entry = Entry(parents=self.index.heads(), records=tuple(records))
            body = entry.model_dump_json().encode()
            digest = hashlib.sha256(body).hexdigest()
            title = f"{records[-1].kind} {records[-1].name}"
            run = self._store.client.create_run(self._experiment, run_name=title).info
            for name, content in (sealed or {}).items():
                self._store.put(run, f"{name}.sealed", content, durably=True)
            self._store.put(run, _ENTRY_FILE, body, durably=True)
            self._store.put(run, _SIGNATURE_FILE, key.sign(_SIGNED_AS + body), durably=True)
            # The tag commits the entry. A run that was cut off before it is no part of the ledger.
            self._store.client.set_tag(run.run_id, ENTRY_TAG, digest, synchronous=True)
            self._store.end(run.run_id)
            self.index.add(digest, run.run_id, self._checked(digest, run))
            self._remember()

    def entries(self) -> dict[str, Callable[[], Entry]]:
        """By digest. Each reads one anew under its signature, from all of MLflow's list."""
        with self._lock:
            runs = self._catch_up(Bookmark())
        return {digest: partial(self._checked, digest, run) for digest, run in runs.items()}

    def _locate(self, create: bool) -> str:
        fingerprint, memory = self.owner.fingerprint, self._memory()
        if memory and memory.owner != fingerprint:
            raise VaultError(
                f"The key in {self._home} is the wrong key: it is {fingerprint}, and this vault's "
                f"ledger belongs to {memory.owner}. Restore the right key from its backup."
            )
        if found := self._store.find_experiment(self._name):
            return str(found.experiment_id)
        if memory:
            raise recovery.absent_ledger(self._store, self._name, memory.store, memory.heads)
        others = holds_a_ledger(self._store)
        if not create or (others and self._store.embedded):
            raise LedgerError(
                f"{self._store.label} holds no ledger of the key {fingerprint}"
                + (", only of another. Is this the wrong key?" if others else ".")
                + " Check OWNMARK_HOME and MLFLOW_TRACKING_URI."
            )
        return self._store.experiment_id(self._name)

    def _catch_up(self, start: Bookmark | None = None) -> dict[str, RunInfo]:
        """Index new entries, and see that none is missing, by listing from the bookmark on.

        It stands at an offset in MLflow's list, so the loss of any earlier entry moves it.
        """
        start = start or self.index.bookmark()
        runs, bookmark = self._list(start)
        if start.token and next(iter(runs), None) != start.digest:
            return self._catch_up(Bookmark())
        for digest, run in runs.items():
            if not self.index.run_of(digest):
                self.index.add(digest, run.run_id, self._checked(digest, run))
        heads = memory.heads if (memory := self._memory()) else ()
        expected = self.index.expected(start.place) | {h for h in heads if not self.index.run_of(h)}
        if not start.token:
            expected |= self._deleted_unseen()
        if missing := sorted(expected - runs.keys()):
            if start.token:
                return self._catch_up(Bookmark())
            needed = (parent for each in runs.items() for parent in self._checked(*each).parents)
            raise recovery.missing_entries(self._store, self._home, self._name, missing, needed)
        self.index.settle({each: run.run_id for each, run in runs.items()}, start.place, bookmark)
        self._remember()
        return runs

    def _deleted_unseen(self) -> set[str]:
        """Genuine entries that were deleted before this vault saw them, as a colleague's may be."""
        with self._store.errors():
            deleted = self._store.client.search_runs(
                [self._experiment], f"tags.`{ENTRY_TAG}` != ''", ViewType.DELETED_ONLY
            )
        genuine = set()
        for run in deleted:
            if not self.index.run_of(digest := run.data.tags[ENTRY_TAG]):
                with suppress(LedgerError):
                    self._checked(digest, run.info)
                    genuine.add(digest)
        return genuine

    def _list(self, start: Bookmark) -> tuple[dict[str, RunInfo], Bookmark]:
        runs: dict[str, RunInfo] = {}
        token, bookmark = start.token, start
        while True:
            with self._store.errors():
                page = self._store.client.search_runs(
                    [self._experiment],
                    f"tags.`{ENTRY_TAG}` != ''",
                    max_results=_PAGE,
                    order_by=["attributes.start_time ASC"],
                    page_token=token,
                )
            if page:
                bookmark = Bookmark(token, start.place + len(runs), page[0].data.tags[ENTRY_TAG])
            for run in page:
                runs.setdefault(run.data.tags[ENTRY_TAG], run.info)
            if not (token := page.token):
                return runs, bookmark

    def _run_of(self, digest: str) -> RunInfo:
        with self._store.errors():
            run: RunInfo = self._store.client.get_run(self.index.run_of(digest) or "").info
        return run

    def _entry_at(self, digest: str) -> Entry:
        return self._checked(digest, self._run(digest))

    def _checked(self, digest: str, run: RunInfo) -> Entry:
        body, signature = (self._fetch(digest, run, f) for f in (_ENTRY_FILE, _SIGNATURE_FILE))
        genuine = self.owner.signed(_SIGNED_AS + body, signature)
        if not genuine or hashlib.sha256(body).hexdigest() != digest:
            place = self._store.place_of(run, _ENTRY_FILE)
            fault = f"The ledger record {place} was tampered with or forged: its signature fails."
            raise self._unsound(digest, run, fault)
        try:
            return Entry.model_validate_json(body)
        except ValidationError as error:
            raise LedgerError("The ledger was written by a newer Ownmark. Upgrade.") from error

    def _fetch(self, digest: str, run: RunInfo, name: str) -> bytes:
        try:
            return self._store.get(run, name)
        except MissingArtifactError as error:
            raise self._unsound(digest, run, f"The ledger file {error}") from error

    def _unsound(self, digest: str, run: RunInfo, fault: str) -> LedgerError:
        indexed, memory = self.index.run_of(digest), self._memory()
        ours = indexed == run.run_id if indexed else bool(memory and digest in memory.heads)
        return recovery.unsound_entry(self._store, run, fault, ours=ours)

    def _memory(self) -> Memory | None:
        path = self._home / MEMORY_FILE
        try:
            return Memory.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValidationError as error:
            raise VaultError(
                f"{path} is damaged. It is written anew from the ledger once you remove it with: "
                f"rm {shlex.quote(str(path))}"
            ) from error

    def _remember(self) -> None:
        write = partial(write_atomically, replace=True, mode=PRIVATE_FILE)
        if not stated_owner(self._home):
            write(self._home / OWNER_FILE, self.owner.raw.hex().encode())
        heads = self.index.heads()
        memory = Memory(owner=self.owner.fingerprint, store=self._store.label, heads=heads)
        if memory != self._memory():
            write(self._home / MEMORY_FILE, memory.model_dump_json(indent=1).encode())
