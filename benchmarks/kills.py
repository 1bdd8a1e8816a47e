"""Kill one batch 50 times at random moments, then fill each of its disks. It needs bubblewrap."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

from archive import FOLDER, emptied, ownmark, photos
from harness import describe_machine, report

from ownmark import Vault
from ownmark.media.files import sha256_of

SMALL_DISK = FOLDER / "small-disk"


def command(count, out):
    return ["mark", photos(count, 256), "--to", "a", "--to", "b", "--out", out / "{to}/{file}"]


def strays(home, out):
    """Files that are partial, or that the ledger does not know. Hidden ones count."""
    files = [each for each in out.rglob("*") if each.is_file()]
    known = {copy.sha256 for copy in Vault.open(home).list()} if files else ()
    return len(files), sum(sha256_of(each) not in known for each in files)


def finished(title, count, home, out):
    done, listed = ownmark(home, *command(count, out)), Vault.open(home).list()
    files, bad = strays(home, out)
    twice = len(listed) - len({each.output for each in listed})
    sound = all(check.state != "failed" for check in Vault.open(home).doctor())
    kept = done.tally("kept").get(True, 0)
    report(title, kept=kept, files=files, strays=bad, recorded_twice=twice, sound=sound)


def kills():
    home, out, chance = emptied("vault"), emptied("out"), random.Random(0)
    bad = midway = before = 0
    for _ in range(50):
        own = ["ownmark", *map(str, command(1000, out))]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(
            own, env=os.environ | {"OWNMARK_HOME": str(home)}, **quiet
        ) as process:
            time.sleep(chance.uniform(2, 5.5))
            process.kill()
        files, wrong = strays(home, out)
        bad, midway, before = bad + wrong, midway + (files > before), files
    report("50 kills", strays=bad, while_copies_appeared=midway, copies=before)
    finished("  and then", 1000, home, out)


def full_disk(which):
    home, out = (SMALL_DISK / n if n == which else emptied(n) for n in ("vault", "out"))
    ownmark(home, "mark", min(photos(1000, 256).iterdir()), "--out", emptied("first") / "{file}")
    disk = os.statvfs(SMALL_DISK)
    (ballast := SMALL_DISK / "ballast").write_bytes(
        bytes(disk.f_bavail * disk.f_frsize - 1_500_000)
    )
    reasons = {
        line["reason"][-60:] for line in ownmark(home, *command(200, out)).lines if "reason" in line
    }
    ballast.unlink()
    files, bad = strays(home, out)
    report(f"a full disk under {which}", files=files, strays=bad, said=min(reasons))
    finished("  and with room", 200, home, out)


if len(sys.argv) > 1:
    full_disk(sys.argv[1])
else:
    describe_machine()
    SMALL_DISK.mkdir(parents=True, exist_ok=True)
    for part in ("out", "vault"):
        mount = ["bwrap", "--dev-bind", "/", "/", "--size", str(100 << 20), "--tmpfs", SMALL_DISK]
        errors = subprocess.DEVNULL
        subprocess.run([*mount, sys.executable, Path(__file__), part], check=True, stderr=errors)
    kills()
