"""A ledger of 500,000 copies against one of 100.

Two copies are real. The rest are signed records of 50 recipients a source, in entries of two
sources each, as a batch writes them.
"""

import hashlib
import os

from archive import FOLDER, emptied, ownmark
from harness import DATA, clock, describe_machine, race, report

from ownmark import Vault
from ownmark.platform.home import Home
from ownmark.registry.records import Draw, Issue
from ownmark.verifiers.images.targets import load_targets

PHOTO, OTHER = (DATA / "photos/bsds500" / name for name in ("12074.jpg", "12084.jpg"))


def filled(copies):
    home = Home(FOLDER / f"ledger-{copies}", None, None)
    if (home.path / "done").exists():
        return home.path
    Vault.open(emptied(home.path.name)).mark(PHOTO, ["r0", "r1"], out=home.path / "{to}.jpg")
    key, ledger = home.key(), home.ledger()
    draw, issue = ledger.find(Draw)[0], ledger.find(Issue)[0]
    with clock() as writing:
        for first in range(0, copies, 100):
            records = []
            for number in range(first, first + 100):
                source = hashlib.sha256(b"%d" % (number // 50)).hexdigest()
                own = {"source": source, "recipient": f"r{number % 50}"}
                records.append(drawn := draw.model_copy(update=own).identified(key))
                own |= {"copy_id": drawn.copy_id, "origin_sha256": source}
                records.append(issue.model_copy(update=own | {"sha256": os.urandom(32).hex()}))
            ledger.append(key, records)
    with clock() as deriving:
        load_targets(key, home.ledger())
    size = sum(each.stat().st_size for each in home.path.rglob("*")) >> 20
    report(f"{copies:,} copies", writing=writing(), test_bits=deriving(), megabytes=size)
    (home.path / "done").touch()
    return home.path


describe_machine()
for folder in map(filled, (100, 500_000)):
    commands = {
        "list --to": ["ownmark", "list", "--to", "r7"],
        "unmarked": ["ownmark", "verify", OTHER, "--exit-zero"],
        "a copy": ["ownmark", "verify", folder / "r1.jpg"],
    }
    report(folder.name, **race(commands, 3, os.environ | {"OWNMARK_HOME": str(folder)}))
    found = ownmark(folder, "verify", folder / "r1.jpg")
    report("  the copy", named=found.lines[0]["matches"][0]["recipient"], megabytes=found.megabytes)
