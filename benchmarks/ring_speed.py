"""Seconds to mark and read photos, beside the peers, with 1,000 copies in the ledger.

PEER_PYTHON names a Python that has invisible-watermark. imagewmark is timed if it is on PATH.
"""

import json
import os
import shutil
import subprocess
from itertools import count
from pathlib import Path
from statistics import median

from harness import DATA, clock, describe_machine, named, ownmark, race, report
from ring_harness import Agency, pixels_of

from ownmark.datasets import edits
from ownmark.keys import Key
from ownmark.media.brightness import Grey
from ownmark.media.photos.photo import Photo
from ownmark.schemes.rdwt.embedding import MessageMark
from ownmark.schemes.rdwt.payload import Payload
from ownmark.schemes.rdwt.reading import detect
from ownmark.schemes.ring import reading
from ownmark.schemes.ring.photos import PhotoMarker
from ownmark.schemes.ring.template import Pattern, Template
from ownmark.significance import score_bound

ROUNDS = 3
PHOTOS = ("cid22/1183021.png", "large/clic-2048-lossless.png", "large/sunset-12mp.jpg")


def seconds(job):
    times = []
    for _ in range(ROUNDS):
        with clock() as elapsed:
            job()
        times.append(elapsed())
    return median(times)


def ours(agency, path):
    key, pixels = Key.generate(), pixels_of(path)
    template = Template.draw(key)
    bits = template.test_bits(key)

    def embed():
        return PhotoMarker(Photo(pixels)).marked(Pattern(template, bits, bytes(5)))

    def read(marked):
        assert score_bound(bits, next(reading.readings(Grey.of(marked), template)).chips.test) < -13

    # A source that the ledger has seen is not searched for an earlier mark, so each round is new.
    numbers, marked, copies = count(), embed(), []
    turned = edits.rotate(edits.crop(marked, 0.8), 15)

    def fresh():
        source = agency.folder / f"{next(numbers)}-{path.name}"
        source.write_bytes(path.read_bytes() + bytes(next(numbers)))
        return source

    times = {
        "embed": seconds(embed),
        "read": seconds(lambda: read(marked)),
        "search": seconds(lambda: read(turned)),
        "mark file": seconds(lambda: copies.append(agency.mark(fresh()))),
        "verify file": seconds(lambda: agency.vault.verify(copies[0].output)),
        "verify unmarked file": seconds(lambda: agency.vault.verify(path)),
    }
    leak = agency.saved("leak.jpg", edits.rotate(pixels_of(copies[0].output), 15), quality=95)
    assert named(agency.vault.verify(leak)) == ["buyer"]
    times["verify turned file"] = seconds(lambda: agency.vault.verify(leak))
    home, out = agency.folder, agency.folder / "cli" / "{file}"
    times["CLI mark"] = seconds(lambda: ownmark(home, "mark", fresh(), "--out", out))
    times["CLI verify turned file"] = seconds(lambda: ownmark(home, "verify", leak))
    return times


def with_a_message(agency, path):
    key, pixels = Key.generate(), pixels_of(path)
    template, payload = Template.draw(key), Payload("00" * 8, "order 4711")

    def embed():
        mark = MessageMark(template, template.test_bits(key), payload, key)
        return PhotoMarker(Photo(pixels)).marked(mark)

    def read():
        aligned = next(reading.readings(Grey.of(marked), template))
        assert detect(aligned, template, key).payload == payload

    marked, ring = embed(), agency.mark(path, "ring")
    with clock() as elapsed:
        copy = agency.mark(path, "worded", scheme="rdwt", message=payload.message)
    # They take turns, because the difference is smaller than the drift.
    turns = [
        [seconds(lambda s=s: agency.vault.verify(ring.output, scheme=s)) for s in ("ring", None)]
        for _ in range(3)
    ]
    alone, either = map(median, zip(*turns, strict=True))
    return {
        "embed": seconds(embed),
        "read": seconds(read),
        "mark file": elapsed(),
        "verify file": seconds(lambda: agency.vault.verify(copy.output)),
        "a ring copy, either scheme over ring alone": either / alone,
    }


def dwt_dct_svd(agency, path):
    script, out = Path(__file__).with_name("peer_dwt.py"), agency.folder / f"peer{path.suffix}"
    command = [os.environ["PEER_PYTHON"], script, path, out, str(ROUNDS)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def imagewmark(agency, path):
    out = agency.folder / "imagewmark.png"
    subprocess.run(["imagewmark", "add", path, out, "1234abcd"], check=True, capture_output=True)
    leak = agency.saved("theirs.jpg", edits.rotate(pixels_of(out), 15), quality=95)
    commands = {"turned file": ["imagewmark", "get", leak], "start-up": ["imagewmark", "--help"]}
    return race(commands, ROUNDS)


if __name__ == "__main__":
    describe_machine()
    agency = Agency("ring-speed")
    for photo in (DATA / "photos" / name for name in PHOTOS):
        report(f"{photo.name}, Ownmark", **ours(agency, photo))
        report("  rdwt", **with_a_message(agency, photo))
        if "PEER_PYTHON" in os.environ:
            report("  dwtDctSvd", **dwt_dct_svd(agency, photo))
        if shutil.which("imagewmark"):
            report("  imagewmark", **imagewmark(agency, photo))
