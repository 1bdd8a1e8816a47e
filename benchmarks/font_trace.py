"""How often a leak is traced, with no hint. Run font_archive first.

The reader was tuned on the first three pages of the documents in TUNED, which are left out here,
and on other crops of the rest.
"""

import subprocess
import sys
from collections import Counter

import numpy as np
from font_archive import KEPT, load
from font_harness import FOLDER, drawn, text
from harness import describe_machine, named, report

from ownmark.datasets import captures, edits
from ownmark.media.pdf.master import Master, press_for
from ownmark.media.pdf.typesetting import typeset
from ownmark.schemes.font import record

TUNED = ("chrome-", "latex-two", "word2016", "pdfwriter", "xelatex")
LEAKS, PAGES = 300, 24
vault, documents = load()
held_out = {
    document.name: [p for p in document.glyphs.pages(400) if p > 2 or not name.startswith(TUNED)]
    for name, document in documents.items()
    if not name.startswith("minutes") and "password" not in name
}
held_out = {name: pages for name, pages in held_out.items() if pages}
real = [name for name in held_out if name[:3] not in ("en-", "zh-", "boo")]
typeset_here = [name for name in held_out if name not in real]


def picks(count, seed):
    """By turns a real PDF and one that was typeset here."""
    random = np.random.default_rng(seed)
    for number in range(count):
        document = documents[random.choice(typeset_here if number % 2 else real)]
        yield (
            document,
            int(random.choice(held_out[document.name])),
            str(random.choice(KEPT)),
            random,
        )


def tally(title, cases, **options):
    counts, bounds = Counter(), []
    for suspect, readers, label in cases:
        finding = vault.verify(suspect, **options)
        found = sorted(named(finding))
        counts["traced" if found == sorted(readers) and found else str(finding.verdict)] += 1
        counts["wrongly named"] += len(set(found) - set(readers))
        bounds.append(finding.log10_p)
        if found != sorted(readers):
            print(f"  missed: {label}, {finding.log10_p:.1f}, {len(found)} named", flush=True)
    report(title, cases=len(bounds), **counts, median=float(np.median(bounds)), least=min(bounds))


def crops(kind, count=LEAKS, unmarked=False):
    for document, page, reader, random in picks(count, 101):
        pdf = document.source if unmarked else document.copy(reader)
        leak = document.glyphs.leak(pdf, page, kind, random)
        yield leak, [] if unmarked else [reader], f"{document.name} {page + 1} {leak.shape}"


def pages(way):
    for document, page, reader, random in picks(PAGES, 2):
        yield way(document.copy(reader), page, random), [reader], f"{document.name} {page + 1}"


def reprinted(pdf, page, _):
    out, number = FOLDER / "reprinted.pdf", str(page + 1)
    subprocess.run(["pdftocairo", "-pdf", "-f", number, "-l", number, pdf, out], check=True)
    return out


def mixtures(trials, as_pdf=False):
    """Glyph by glyph, and then 2,500 of them as a screenshot, or else the whole file."""
    random = np.random.default_rng(3)
    full = [(documents[n], p) for n in held_out for p in documents[n].glyphs.pages(2600)[:4]]
    for trial in range(trials):
        document, page = full[random.integers(len(full))]
        with press_for(record.unpacked(Master, document.master), document.name, None) as press:
            bits = np.array([press.read(document.copy(reader)) for reader in KEPT])
            mixed = FOLDER / f"mixed-{trial}.pdf"
            press.write(
                bits[random.integers(5, size=bits.shape[1]), np.arange(bits.shape[1])], mixed
            )
        baselines = np.sort(document.glyphs.on(page)[1][:, 1])
        suspect = mixed if as_pdf else drawn(mixed, page, 144)[: int(2 * baselines[2500]) + 2]
        yield suspect, KEPT, document.name
        mixed.unlink()


def strangers():
    """Never marked: the same words set anew, and other words in the same fonts."""
    random = np.random.default_rng(4)
    for number in range(40):
        language, font = ("zh", "AR PL KaitiM GB") if number % 4 == 0 else ("en", None)
        words = text(language)[number * 500 :][:2500]
        words = " ".join(random.permutation(words.split())) if number % 2 else words
        (pdf := FOLDER / f"stranger-{number}.pdf").write_bytes(typeset(words.encode(), "x", font))
        yield edits.jpeg(drawn(pdf, 0, 120)[100:500], 75), [], f"stranger {number}"
        pdf.unlink()


def screen(pdf, page, _):
    return edits.jpeg(drawn(pdf, page, 96), 75)


def captured(way):
    return lambda pdf, page, random: way(drawn(pdf, page, captures.DPI), random)


CASES = {
    "screenshot": lambda title: tally(title, crops("screenshot")),
    "scan": lambda title: tally(title, crops("scan")),
    "photo": lambda title: tally(title, crops("photo")),
    "page": lambda title: tally(title, pages(screen)),
    "dark page": lambda t: tally(t, pages(lambda *each: captures.dark_mode(screen(*each)))),
    "reprinted page": lambda title: tally(title, pages(reprinted)),
    "photographed page": lambda title: tally(title, pages(captured(captures.photo))),
    "blind page": lambda title: tally(title, pages(screen), blind=True),
    "mixed": lambda title: tally(title, mixtures(40)),
    "mixed PDF": lambda title: tally(title, mixtures(10, as_pdf=True)),
    "unmarked": lambda title: tally(title, crops("screenshot", 200, unmarked=True)),
    "strangers": lambda title: tally(title, strangers()),
}
describe_machine()
for title in sys.argv[1:] or CASES:
    CASES[title](title)
