"""Score a suspect document against one copy, from a bundle alone."""

import hashlib
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from math import comb, log10
from typing import NamedTuple

import numpy as np

from ownmark.errors import BundleError, DataError
from ownmark.media import forms
from ownmark.media.pdf import opening
from ownmark.schemes.font import informed, record
from ownmark.schemes.font.bits import Code
from ownmark.schemes.font.informed import Reading
from ownmark.schemes.font.record import Index, Layout
from ownmark.schemes.font.search import Library
from ownmark.significance import score_bound
from ownmark.verifiers import documents, pages
from ownmark.verifiers.evidence.exhibit import Auditor, Exhibit, Score, pictures_in

_BLANK_PAGE = hashlib.sha256().hexdigest()

# A PDF is scored twice at most. The issued file's digest, which is the accuser's word, chooses one
# of two places to stop reading.
_WAYS_TO_READ_PDF = 4
_SHOWN_ALONE = -4  # log10 p


class _Trial(NamedTuple):
    readings: list[Reading]
    part: Callable[..., str]  # names the suspect's pages that have these numbers


def rescore(exhibit: Exhibit, auditor: Auditor) -> Score:
    recorded = record.unpacked(record.Manifest, exhibit.patterns).pages
    index, layout = _shown_pages(exhibit, recorded)
    shown = np.flatnonzero(np.diff(index.pages)).tolist()
    total = sum(digest != _BLANK_PAGE for digest in recorded)
    choices = log10_page_choices(len(shown), total)
    counted = (
        f"The owner chose {len(shown)} of the document's {total} pages for copy "
        f"{exhibit.claim.copy_id}. Counting that choice weakens the bound by 1e{choices:.0f}."
    )
    best = Score(0, 1, choices, checked=(counted,) if len(shown) < total else ())
    ways = _WAYS_TO_READ_PDF if forms.is_document(exhibit.suspect_file(auditor)) else 1
    with closing(_rounds(exhibit, auditor, Library([index], lambda _: layout), shown)) as rounds:
        for trials in rounds:
            for trial in trials:
                bound = _bound(exhibit, trial.readings)
                score = replace(best, bound=bound, readings=ways * len(trials))
                if exhibit.corrected(score) < exhibit.corrected(best):
                    best = replace(score, part=_part(exhibit, trial))
            if exhibit.is_settled(best, auditor):
                break
    return best


def _bound(exhibit: Exhibit, readings: Sequence[Reading]) -> float:
    slots, scores = informed.summed(readings)
    return float(score_bound(Code(slots).signs(exhibit.key, exhibit.papers.draw.patterns), scores))


def _part(exhibit: Exhibit, trial: _Trial) -> str:
    """Name the pages that show the copy by themselves, if any do. The rest may be another's."""
    own = [each for each in trial.readings if _bound(exhibit, [each]) <= _SHOWN_ALONE]
    return trial.part(*(each.picture for each in own or trial.readings))


def log10_page_choices(shown: int, total: int) -> float:
    """Return what the bound must be multiplied by, where the accuser shows only some pages.

    Alpha is shared out over every set of pages. Half goes to the whole document. Of the other
    half, the sets of k pages get 1 / (k (k + 1)) in equal parts, which sums to less than 1.
    """
    if shown == total:
        return log10(min(total, 2))
    return log10(2 * shown * (shown + 1) * comb(total, shown))


def _shown_pages(exhibit: Exhibit, recorded: Sequence[str]) -> tuple[Index, Layout]:
    member = exhibit.claim.member("pages")
    extract = exhibit.bundle.path(member).read_bytes()
    index, layout = record.unpacked(Index, extract), record.unpacked(Layout, extract)
    if not (record.well_formed(index, layout) and len(index.shapes)):
        raise BundleError(f"{member} is not a set of pages.")
    for page in np.flatnonzero(np.diff(index.pages)).tolist():
        if record.page_digest(index, layout, page) != recorded[page]:
            raise BundleError(f"Page {page + 1} in {member} is not the page that was recorded.")
    return with_canonical_shapes(index, layout)


def with_canonical_shapes(index: Index, layout: Layout) -> tuple[Index, Layout]:
    """Number the shapes by their content, merge equal ones, and drop those that no glyph has.

    A page's digest leaves the numbering open, and the reader fits a bias to each shape. An accuser
    who split one shape into several, by the copy's bits, could steer the scores.
    """
    used, of_glyph = np.unique(index.shapes, return_inverse=True)
    columns = index.digests, index.signatures, layout.windows
    contents = (b"".join(each[n].tobytes() for each in columns) + layout.ink(n) for n in used)
    digests = np.array([hashlib.sha256(each).hexdigest() for each in contents])
    _, first, numbers = np.unique(digests, return_index=True, return_inverse=True)
    kept, shapes = used[first], numbers[of_glyph].astype(np.int32)
    inks = [layout.ink(each) for each in kept]
    ends = np.cumsum([len(each) for each in inks])
    return (
        Index(shapes, index.pages, index.signatures[kept], index.digests[kept]),
        Layout(layout.matrices, layout.slots, layout.windows[kept], ends, b"".join(inks)),
    )


def _rounds(
    exhibit: Exhibit, auditor: Auditor, library: Library, shown: list[int]
) -> Generator[list[_Trial], None, None]:
    """Yield the groups of readings to score: first the likeliest, and then those of everything.

    A page that the bundle lacks is slow to search. So a PDF is first read only at the numbers of
    the pages that are shown, where a whole leak has them.
    """
    path, trials = exhibit.suspect_file(auditor), []
    if forms.is_document(path):
        content = opening.content_of(path, path.name)
        intact = hashlib.sha256(content).hexdigest() == exhibit.papers.issue.sha256
        opened = partial(pages.of_pdf, content, path.name, auditor.password, intact)
        with opened() as suspect:
            numbers = set(range(suspect.count))
        read: list[list[Reading]] = []
        for chosen in (likeliest := numbers & set(shown), numbers - likeliest):
            with opened(chosen) as suspect:
                read += documents.look(library, suspect).pages
            trials = [_Trial(each, suspect.part) for each in documents.trials(read)[0]]
            if chosen is likeliest:
                yield trials
    with pictures_in(path, auditor.password) as found:
        for part in (each for each in found if not each.on_page):
            with suppress(DataError):  # Verify reports it as unread.
                seen = documents.look(library, pages.of_picture(part.picture(), path.name))
                name = partial(_same_name, part.name)
                trials += [_Trial(each, name) for each in documents.trials(seen.pages)[0]]
    yield trials


def _same_name(name: str, *numbers: int) -> str:
    return name
