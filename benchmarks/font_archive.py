"""A vault of 50 documents with 200 copies each. The other document benchmarks read it."""

import pickle
import shutil
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

from font_harness import (
    CHINESE_FONTS,
    DOCUMENTS,
    FOLDER,
    PASSWORD,
    UNSEEN_CHINESE_FONT,
    Glyphs,
    text,
)
from harness import WORK, clock, describe_machine, fresh_vault, report

from ownmark import Vault
from ownmark.datasets.synthetic import minutes
from ownmark.errors import DataError
from ownmark.media.pdf.typesetting import typeset
from ownmark.platform.home import Home
from ownmark.verifiers.shelf import Shelf

HOME, LIST = WORK / "archive", FOLDER / "archive.pickle"
READERS = [f"reader-{number:03d}" for number in range(200)]
KEPT = READERS[17::40]
LATIN_FONTS = [None, "Caladea", "Carlito", "Liberation Sans", "DejaVu Serif", "Open Sans"]


@dataclass(frozen=True)
class Document:
    name: str
    source: Path
    glyphs: Glyphs
    master: bytes

    def copy(self, reader):
        return FOLDER / "copies" / self.name / f"{reader}.pdf"


def load():
    documents = [Document(*each) for each in pickle.loads(LIST.read_bytes())]
    return Vault.open(HOME), {each.name: each for each in documents}


def sources():
    yield from sorted((DOCUMENTS / "pdf").iterdir())
    manual = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore").decode()
    texts = {"book": (f"{manual}\n{minutes(0, 1500)}"[:880_000], None)}
    for language, count, fonts in (
        ("en", 12, LATIN_FONTS),
        ("zh", 12, [*CHINESE_FONTS, UNSEEN_CHINESE_FONT]),
    ):
        whole = text(language)
        size = len(whole) // count
        for n in range(count):
            texts[f"{language}-{n}"] = whole[n * size : (n + 1) * size], fonts[n % len(fonts)]
    texts |= {f"minutes-{n}": (minutes(n, 20), LATIN_FONTS[n % 6]) for n in range(1, 14)}
    for name, (content, font) in texts.items():
        (path := FOLDER / f"{name}.pdf").write_bytes(typeset(content.encode(), name, font))
        yield path


if __name__ == "__main__":
    describe_machine()
    shutil.rmtree(FOLDER / "copies", ignore_errors=True)
    vault, marked = fresh_vault(HOME.name), {}
    for source in sources():
        try:
            with clock() as seconds:
                out = FOLDER / "copies/{name}/{to}.pdf"
                copies = vault.mark(source, READERS, out=out, password=PASSWORD)
        except DataError as error:
            print(error)
            continue
        report(source.name, seconds=seconds(), **copies[0].quality)
        marked[source.stem] = source
        for copy in copies:
            if copy.recipient not in KEPT:
                Path(copy.output).unlink()
    home = Home(HOME, None, None)
    shelf = Shelf.open(home.key(), home.ledger(), None, {})
    documents = [
        (each.name, marked[each.name], Glyphs(index, shelf.library.layout(n)), shelf.master(n))
        for n, (each, index) in enumerate(zip(shelf.records, shelf.library.indexes, strict=True))
    ]
    LIST.write_bytes(pickle.dumps(documents))
    report(
        "archive", documents=len(documents), copies=shelf.copies, glyphs=len(shelf.library.shapes)
    )
