"""Whether a vault could trace every copy that it has issued."""

import stat
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal

from ownmark import progress
from ownmark.errors import EXTRAS, LedgerError, OwnmarkError, VaultError
from ownmark.platform.home import KEY_FILE, Home
from ownmark.registry import draws, folders
from ownmark.registry.policy import FILE, Policy
from ownmark.registry.records import Draw, Issue, Patterns, Sealed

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
    if home.has_key:
        yield (store := _checked("store", partial(_store, home)))
        if store.state == "ok":
            yield _checked("ledger", partial(_ledger, home))
    if (home.path / FILE).exists():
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
    except OwnmarkError as error:
        return Check(part, "failed", str(error))


def _key(home: Home) -> str:
    owner, path = home.key().public, home.path / KEY_FILE
    if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise VaultError(f"Others can open {path}. Run: chmod 600 on it.")
    if (home.path / folders.OWNER_FILE).exists() and folders.owner_of(home.path) != owner:
        raise VaultError(f"{path} is the wrong key for {folders.OWNER_FILE}. Restore it.")
    return f"{path}, fingerprint {owner.fingerprint}"


def _store(home: Home) -> str:
    home.store.check()
    return home.store.label


def _policy(home: Home) -> str:
    Policy.of(home.path)
    return f"{FILE} is understood"


def _ledger(home: Home) -> str:
    key, ledger = home.key(), home.ledger()
    totals: Counter[type] = Counter()
    files = 0
    entries = ledger.entries()
    for read in progress.track(entries, "Checking the ledger"):
        records = read().records
        for record in (each for each in records if isinstance(each, Sealed)):
            parts = _parts(record, draws.unseal(key, ledger, record))
            files += 1 + sum(bool(draws.unseal(key, ledger, record, each)) for each in parts)
        totals.update(map(type, records))
    if any(totals[kind] > ledger.count(kind) for kind in (Draw, Issue)):
        raise LedgerError("The index lacks records. Delete index.db, and it is rebuilt.")
    return (
        f"{totals[Issue]:,} copies in {len(entries):,} entries. Every signature holds, and all "
        f"{files:,} sealed files open"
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
