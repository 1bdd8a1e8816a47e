"""Marking against pikepdf, and reading against tesseract. Run font_archive first."""

import os
import shutil
import subprocess
import sys
from statistics import median

import numpy as np
import pikepdf
from font_archive import HOME, KEPT, load
from font_harness import FOLDER, drawn
from harness import clock, describe_machine, fresh_vault, named, ownmark, report
from PIL import Image

from ownmark.datasets import captures

MARKED = ("libreoffice-writer", "word2016-english", "word2016-chinese-cybersecurity-law", "book")


def timed(action, rounds):
    seconds = []
    for _ in range(rounds):
        with clock() as elapsed:
            action()
        seconds.append(elapsed())
    return median(seconds)


def marking(source):
    def resave():
        with pikepdf.open(source) as pdf:
            pdf.save(FOLDER / "resaved.pdf")

    def mark(count, batch):
        return vault.mark(source, [f"{batch}-{n}" for n in range(count)], out=out / "{to}.pdf")

    vault, out = fresh_vault(f"speed-{source.stem}"), FOLDER / "speed"
    shutil.rmtree(out, ignore_errors=True)
    first = timed(lambda: mark(1, "first"), 1)
    further = (timed(lambda: mark(201, "many"), 1) - timed(lambda: mark(1, "one"), 1)) / 200
    plain = timed(resave, 21)
    size = (out / "first-0.pdf").stat().st_size / source.stat().st_size
    report(
        source.name,
        first=first,
        further_ms=1e3 * further,
        pikepdf_ms=1e3 * plain,
        times=further / plain,
        size=size,
    )


def reading(title, pixels, language):
    def read():
        assert named(vault.verify(path)) == KEPT[:1]

    Image.fromarray(pixels).save(path := FOLDER / "leak.png")
    command = ["tesseract", path, "-", "-l", language]
    one_thread = os.environ | {"OMP_THREAD_LIMIT": "1"}
    tesseract = min(
        timed(lambda env=env: subprocess.run(command, capture_output=True, check=True, env=env), 3)
        for env in (os.environ, one_thread)
    )
    python, cli = timed(read, 5), median(ownmark(HOME, "verify", path)[0]["seconds"] for _ in "123")
    report(title, python=python, command=cli, tesseract=tesseract, times=python / tesseract)


describe_machine()
vault, documents = load()
if "reading" not in sys.argv:
    for name in MARKED:
        marking(documents[name].source)
if "marking" not in sys.argv:
    random = np.random.default_rng(5)
    for name, page, language in (("book", 110, "eng"), (MARKED[2], 6, "chi_sim")):
        glyphs, pdf = documents[name].glyphs, documents[name].copy(KEPT[0])
        reading(f"{name}, 80 glyphs", glyphs.leak(pdf, page, "screenshot", random), language)
        reading(f"{name}, page at 120 dpi", drawn(pdf, page, 120), language)
        photo = captures.photo(drawn(pdf, page, captures.DPI), random, 300)
        reading(f"{name}, photo of {photo.size / 1e6:.0f} MP", photo, language)
    peak = "import resource,subprocess,sys; subprocess.run(sys.argv[1:], capture_output=True); "
    peak += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"
    command = [sys.executable, "-c", peak, "ownmark", "verify", FOLDER / "leak.png"]
    environment = os.environ | {"OWNMARK_HOME": str(HOME)}
    report("the last photo", megabytes=int(subprocess.check_output(command, env=environment)))
