"""Batches from the command line, start-up and ledger included: batches.py [PART ...]

The parts are peer, cores, long and start. `peer` needs PEER_PYTHON.
"""

import os
import sys
from pathlib import Path

from archive import FOLDER, emptied, ownmark, peer_python, photos, run
from harness import DATA, LOG_ONE_RUN, describe_machine, race, report

from ownmark import Vault

SMALL = DATA / "photos/bsds500/12003.jpg"


def marked_and_verified(title, folder, *options, cores=None):
    """In a vault that has a template, so that each source is searched for an earlier mark."""
    home, out = emptied("vault"), emptied("out")
    ownmark(home, "mark", DATA / "photos/large/phone-8mp.jpg", "--out", out / "first.jpg")
    made = ownmark(home, "mark", folder, "--out", out / "all/{file}", *options, cores=cores)
    found = ownmark(home, "verify", out / "all", *options, cores=cores)
    copies = sum(bool(line["copy"]) for line in made.lines)
    report(f"{title}, mark", seconds=made.seconds, megabytes=made.megabytes, copies=copies)
    report("  verify", seconds=found.seconds, megabytes=found.megabytes, **found.tally("verdict"))
    return made, found


def peer():
    made, found = marked_and_verified("1,000 photos", photos(1000))
    script, out = [peer_python(), Path(__file__).with_name("peer_pool.py")], emptied("peer")
    theirs = run(*script, photos(1000), out).seconds, run(*script, out).seconds
    report("dwtDctSvd", mark=theirs[0], verify=theirs[1])
    report("times its throughput", mark=theirs[0] / made.seconds, verify=theirs[1] / found.seconds)
    unmarked = ownmark(FOLDER / "vault", "verify", f"{photos(1000)}/*0.*")
    report("100 unmarked photos", seconds=unmarked.seconds, **unmarked.tally("verdict"))


def cores():
    seconds = []
    for own in ("0", "0,1"):
        pair = marked_and_verified(f"cores {own}", photos(1000), cores=own)
        unmarked = ownmark(FOLDER / "vault", "verify", f"{photos(1000)}/*[05].*", cores=own)
        seconds.append([each.seconds for each in (*pair, unmarked)])
    ratios = (one / two for one, two in zip(*seconds, strict=True))
    report("times", **dict(zip(("mark", "verify", "verify 200 unmarked"), ratios, strict=True)))


def long():
    """Crops of 256 pixels, whose cheapness shows any cost of the batch itself."""
    marked_and_verified("1,000 files", photos(1000, 256))
    _, pooled = marked_and_verified("10,000 files", photos(10_000, 256))
    rayed = ownmark(FOLDER / "vault", "verify", FOLDER / "out/all", "--ray", "local")
    same = [
        [{k: v for k, v in line.items() if k not in ("run_id", "report")} for line in each.lines]
        for each in (pooled, rayed)
    ]
    report("verify", jobs=pooled.seconds, ray=rayed.seconds, identical=same[0] == same[1])
    out = emptied("out") / "{file}"
    ownmark(emptied("vault"), "mark", SMALL, "--out", out)
    made = ownmark(FOLDER / "vault", "mark", photos(10_000, 256), "--out", out, "--ray", "local")
    report("mark on Ray", seconds=made.seconds, copies=sum(bool(x["copy"]) for x in made.lines))


def start():
    home, out = emptied("vault"), emptied("out") / "copy.jpg"
    ownmark(home, "mark", SMALL, "--out", out)
    commands = {
        "log one run": [sys.executable, "-c", LOG_ONE_RUN, Vault.open(home).tracking_uri],
        "mark": ["ownmark", "mark", SMALL, "--out", out, "--force"],
        "verify": ["ownmark", "verify", out],
        "verify, unmarked": ["ownmark", "verify", SMALL, "--exit-zero"],
    }
    report("one small file", **race(commands, 5, os.environ | {"OWNMARK_HOME": str(home)}))


describe_machine()
FOLDER.mkdir(parents=True, exist_ok=True)
for part in (peer, cores, long, start):
    if part.__name__ in (sys.argv[1:] or [part.__name__]):
        part()
