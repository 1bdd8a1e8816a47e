"""How long it takes to clear what was never marked, which is when every search runs to its end."""

import time

import psutil
from harness import DATA, describe_machine, fresh_vault, report

PHOTOS, PDFS = DATA / "photos", DATA / "documents" / "pdf"
SUSPECTS = {
    "0.15 MP photos": sorted((PHOTOS / "bsds500").iterdir())[1:40:2],
    "an 8 MP photo": [PHOTOS / "large" / "phone-8mp.jpg"],
    "a 16 MP photo": [PHOTOS / "large" / "dandelions-16mp.jpg"],
}
DOCUMENTS = {
    "an unrelated PDF of 4 pages": [PDFS / "latex-type1-4pages.pdf"],
    "a source of 18 pages": [PDFS / "pdfwriter-dmca-summary.pdf"],
}


def core_seconds():
    """Of this process and of the children that decode for it."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def clear(vault, groups, ledger):
    vault.verify(next(iter(groups.values()))[0])
    for title, files in groups.items():
        start, used = time.perf_counter(), core_seconds()
        verdicts = [vault.verify(each).verdict for each in files]
        report(
            f"{title}, {ledger}",
            seconds=(time.perf_counter() - start) / len(files),
            core_seconds=(core_seconds() - used) / len(files),
            cleared=f"{verdicts.count('no-match')}/{len(files)}",
        )


if __name__ == "__main__":
    describe_machine()
    vault = fresh_vault("clearing")
    vault.mark(PHOTOS / "kodak" / "kodim01.png", out=vault.path / "{file}")
    clear(vault, SUSPECTS, "against a photo")
    vault.mark(PDFS / "pdfwriter-dmca-summary.pdf", out=vault.path / "{file}")
    clear(vault, SUSPECTS | DOCUMENTS, "against a photo and a document")
