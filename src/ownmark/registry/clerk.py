"""The ledger of a batch. Its threads share entries, each of which costs more than a small copy."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from ownmark.keys import Key, PublicKey
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Record
from ownmark.registry.store import Store

_SECONDS, _RECORDS = 2, 2000  # that an entry gathers for, or gathers, at most


@dataclass
class _Group:
    records: list[Record] = field(default_factory=list)
    sealed: dict[str, bytes] = field(default_factory=dict)
    written: Future[None] = field(default_factory=Future)


class Clerk(Ledger):
    def __init__(
        self, store: Store, owner: PublicKey, home: Path, busy: Callable[[], bool]
    ) -> None:
        """An entry waits for more records only while the workers are `busy`."""
        super().__init__(store, owner, home)
        self._busy, self._group = busy, _Group()
        self._gathering, self._writing = threading.Lock(), threading.Lock()
        self._sources: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def exclusive(self, source: str = "") -> AbstractContextManager[object]:
        """Against this batch's threads only. Another process can but repeat a draw."""
        with self._gathering:
            return self._sources.setdefault(source, threading.Lock())

    def append(
        self, key: Key, records: Sequence[Record], sealed: Mapping[str, bytes] | None = None
    ) -> None:
        """It returns once they are in the ledger. The first of a group writes for all."""
        with self._gathering:
            group, first = self._group, not self._group.records
            group.records += records
            group.sealed |= sealed or {}
        if first:
            due = time.monotonic() + _SECONDS
            while self._busy() and time.monotonic() < due and len(group.records) < _RECORDS:
                time.sleep(0.02)
            with self._writing:
                with self._gathering:
                    self._group = _Group()
                try:
                    super().append(key, group.records, group.sealed)
                except BaseException as error:
                    group.written.set_exception(error)
                else:
                    group.written.set_result(None)
        group.written.result()
