"""Whether a vault could trace every copy that it has issued, and log what it finds."""

import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from importlib.util import find_spec
from tempfile import TemporaryFile
from typing import Any, Literal

from ownmark import progress
from ownmark.errors import EXTRAS, LedgerError, VaultError, explain
from ownmark.platform.home import KEY_FILE, Home
from ownmark.registry import draws, folders, privacy
from ownmark.registry.policy import FILE, Policy
from ownmark.registry.records import Entry, Issue, Patterns, Sealed

State = Literal["ok", "failed", "absent"]


@dataclass(frozen=True)
class Check:
    part: str
    state: State
    detail: str

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, **asdict(self)}


def checks(home: Home) -> Iterator[Check]:
    """Without a key it opens no store, since that would make one."""
    yield _checked("key", partial(_key, home))
    if os.access(home.path / KEY_FILE, os.F_OK, effective_ids=True):
        yield _checked("folder", partial(_folder, home))
        # Each of these needs the one before it. Nothing is written to a store without our ledger.
        for part, check in ("store", _store), ("ledger", _ledger), ("logging", _logging):
            yield (last := _checked(part, partial(check, home)))
            if last.state != "ok":
                break
        else:
            yield _checked("other keys", partial(_other_keys, home))
    if os.access(home.path / FILE, os.F_OK, effective_ids=True):
        yield _checked("policy", partial(_policy, home))
    for extra in dict.fromkeys(EXTRAS.values()):
        if lacking := [m for m, own in EXTRAS.items() if own == extra and not find_spec(m)]:
            yield Check(
                f"extra {extra}", "absent", f"needs {', '.join(lacking)}: install [{extra}]"
            )
        else:
            yield Check(f"extra {extra}", "ok", "installed")


def _checked(part: str, check: Callable[[], str]) -> Check:
    try:
        return Check(part, "ok", check())
    except Exception as error:  # whatever stops a check would stop a job
        return Check(part, "failed", explain(error))


def _key(home: Home) -> str:
    owner, path = home.key().public, home.path / KEY_FILE
    if path.stat().st_mode & privacy.OTHERS:
        raise VaultError(
            f"Other users had permission to read {path}. "
            f"Keep it private with: chmod 600 {shlex.quote(str(path))}"
        )
    if folders.stated_owner(home.path) not in (None, owner):
        public = shlex.quote(str(home.path / folders.OWNER_FILE))
        raise VaultError(
            f"{path} is the wrong key for {folders.OWNER_FILE}. Restore the key from its backup. "
            f"If the key is right, have {folders.OWNER_FILE} made again with: rm {public}"
        )
    return f"{path}, fingerprint {owner.fingerprint}"


def _folder(home: Home) -> str:
    was_open = home.path.stat().st_mode & privacy.OTHERS
    privacy.make_private(home.path, thoroughly=True)
    for folder in (home.path / name for name in ("", "reports", "queries", "evidence")):
        try:
            if folder.exists():
                TemporaryFile(dir=folder).close()
        except OSError as error:
            raise VaultError(f"Nothing can be written in {folder}: {error.strerror}.") from error
    return (
        f"{home.path} " + ("was open to other users, and is now" if was_open else "is") + " private"
    )


def _store(home: Home) -> str:
    home.store.check()
    return home.store.label


def _logging(home: Home) -> str:
    from ownmark.registry.runs import EXPERIMENT, Runs

    with Runs(home.store, None).start("doctor") as run:
        run.log(tags={"job": "doctor"})
        run.put("doctor.txt", b"This store can be written.\n")
    return f"a run and a file were written in the experiment {EXPERIMENT}"


def _other_keys(home: Home) -> str:
    from ownmark.registry.other_keys import UNRELATED_FILE, other_keys_advice, unrelated_keys

    if others := home.ledger().other_keys():
        raise LedgerError(other_keys_advice(others, home.path))
    if unrelated := unrelated_keys(home.path):
        return f"none, except those in {UNRELATED_FILE}: {', '.join(unrelated)}"
    return "none has issued copies on this store"


def _policy(home: Home) -> str:
    Policy.of(home.path)
    return f"{FILE} is understood"


def _ledger(home: Home) -> str:
    key, ledger = home.key(), home.ledger()
    entries, files = list(ledger.entries().items()), 0
    sealed: list[Sealed] = []

    def read_entries() -> Iterator[tuple[str, Entry]]:
        for digest, read in progress.track(entries, "Checking the ledger"):
            entry = read()
            sealed.extend(each for each in entry.records if isinstance(each, Sealed))
            yield digest, entry

    ledger.index.check(read_entries())  # first, since it says where each sealed file is
    for record in progress.track(sealed, "Opening the sealed files"):
        parts = _parts(record, draws.unseal(key, ledger, record))
        files += 1 + sum(bool(draws.unseal(key, ledger, record, each)) for each in parts)
    if not (copies := ledger.count(Issue)):
        raise LedgerError(
            f"The ledger at {home.store.label} holds no copy, so nothing can be traced. Mark "
            "something. If you have marked before, restore the store from its backup."
        )
    return (
        f"{copies:,} copies in {len(entries):,} entries. Every signature holds, and "
        f"all {files:,} sealed files open"
    )


def _parts(record: Sealed, content: bytes) -> list[str]:
    """The digests of the further files that its content names."""
    if not isinstance(record, Patterns) or record.scheme == "ring":
        return []
    if record.scheme == "font":
        from ownmark.schemes.font.record import Manifest, unpacked

        manifest = unpacked(Manifest, content)
        return [manifest.index, manifest.layout, manifest.master]
    from ownmark.schemes.trigger.patterns import PatternSet

    return list(PatternSet.from_bytes(content).header.parts.values())
