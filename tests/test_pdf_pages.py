"""Every page of a suspect is read, and a page that could hide a copy is never cleared."""

import pickle

import cv2
import numpy as np
import pdf_pages
import pdfs
import pictures
import pytest
from PIL import Image

from ownmark.datasets import captures, edits
from ownmark.datasets.synthetic import minutes
from ownmark.platform.home import Home
from ownmark.schemes.font.coverage import Coverage
from ownmark.schemes.font.text_blocks import text_blocks
from ownmark.verifiers import documents, page_reading, pages
from ownmark.verifiers.shelf import Shelf

OTHER_WORDS = minutes(9, 14).upper()[::-1].lower()


def parts(finding):
    return {match.recipient: match.part for match in finding.matches}


def doubted(finding):
    return [each.part for each in finding.tested if each.doubt]


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return pdfs.typeset(tmp_path_factory.mktemp("other") / "other.pdf", OTHER_WORDS)


@pytest.fixture(scope="module")
def shelf(board):
    home = Home(board.vault.path, None, None)
    return Shelf.open(home.key(), home.ledger(), None, {})


def test_a_long_pdf_is_read_to_its_end(board, tmp_path):
    source, copy = (board.source, 0), (board.copies["cy"].output, 0)
    long = pdf_pages.joined(
        tmp_path / "long.pdf", [copy if n % 4 == 3 else source for n in range(12)]
    )
    finding = board.vault.verify(long)
    assert parts(finding) == {"cy": "pages 4, 8 and 12"} and finding.matches[0].share > 0.95
    read = [(each.part, each.schemes, each.doubt) for each in finding.tested]
    assert read == [(f"page {n}", ("font",), None) for n in range(1, 13)]


def test_turned_and_shrunk_pages_late_in_a_file_are_read(board, other, tmp_path):
    ann, bob = ((board.copies[each].output, 1) for each in ("ann", "bob"))
    sheets = [[] for _ in range(12)]
    sheets[7] = [(ann, [-1, 0, 0, -1, 595, 842])]
    sheets[11] = [((other, 1), [1, 0, 0, 1, 0, 0]), (bob, [0, 0.2, -0.2, 0, 400, 20])]
    finding = board.vault.verify(pdf_pages.imposed(tmp_path / "late.pdf", sheets))
    assert parts(finding) == {"ann": "page 8", "bob": "page 12"}


def test_an_inverted_page_beside_a_fuller_upright_one_is_read(board, other):
    spread = np.hstack([pdfs.drawn(other)[:1000], board.page("gus", 1)[:1000][::-1, ::-1]])
    assert parts(board.vault.verify(spread)) == {"gus": "whole"}


def test_each_of_many_pages_on_one_sheet_is_read(board, tmp_path):
    readers = ["ann", "bob", "cy", "di", "ed", "flo"]
    cells = [
        ((board.copies[each].output, 1), [0.5, 0, 0, 0.5, 297 * (n % 2), 280 * (n // 2) - 140])
        for n, each in enumerate(readers)
    ]
    finding = board.vault.verify(pdf_pages.imposed(tmp_path / "sheet.pdf", [cells]))
    assert parts(finding) == dict.fromkeys(readers, "page 1")


@pytest.mark.parametrize("around", ["the source", "other words"])
def test_three_lines_of_a_copy_are_found_on_a_full_page(board, other, around):
    page = pdfs.drawn(board.source if around == "the source" else other)
    page[116:194] = board.page("hal")[116:194]
    (match,) = board.vault.verify(page).matches
    assert match.recipient == "hal" and (match.share > 0.5) == (around == "the source")
    assert match.region[1] > 90 and match.region[3] < 250


@pytest.mark.parametrize(("dpi", "enlarged"), [(20, 1), (20, 4), (30, 4), (40, 1)])
def test_a_page_that_is_too_small_or_blurred_is_not_cleared(board, dpi, enlarged):
    small = captures.screenshot(board.page(dpi=captures.DPI), None, dpi, quality=90)
    suspect = cv2.resize(small, None, fx=enlarged, fy=enlarged, interpolation=cv2.INTER_CUBIC)
    finding = board.vault.verify(suspect)
    assert parts(finding) == {"ann": "whole"} or doubted(finding) == ["whole"]
    assert finding.verdict != "no-match"


def test_only_the_page_that_cannot_be_read_is_doubted(board, other, tmp_path):
    blurred = captures.screenshot(board.page(dpi=captures.DPI), None, 28, quality=90)
    Image.fromarray(blurred).save(tmp_path / "scan.pdf", resolution=28)
    suspect = pdf_pages.joined(tmp_path / "both.pdf", [(other, 1), (tmp_path / "scan.pdf", 0)])
    finding = board.vault.verify(suspect)
    assert finding.verdict == "inconclusive" and "page 2" in doubted(finding)
    assert "page 1" not in doubted(finding) and "too small or too unclear" in finding.reason


def test_a_huge_sheet_and_a_damaged_page_are_not_cleared(board, shelf, tmp_path):
    line = [((board.copies["ann"].output, 1), [1, 0, 0, 1, 100, 100])]
    finding = board.vault.verify(pdf_pages.imposed(tmp_path / "huge.pdf", [line], (14400, 14400)))
    assert finding.verdict == "inconclusive" and doubted(finding) == ["page 1"]

    whole = pdf_pages.joined(tmp_path / "whole.pdf", [(board.source, 1)] * 2).read_bytes()
    with pages.of_pdf(whole.replace(b"/Count 2", b"/Count 3"), "damaged.pdf", None) as suspect:
        finding = documents.examine(shelf, suspect, 1e-9).finding
    assert finding.verdict == "inconclusive" and "page 3" in doubted(finding)


def test_the_blind_reader_reads_every_page_and_clears_no_crop(board, other, tmp_path):
    last = [(other, 1)] * 3 + [(board.copies["di"].output, 0), (other, 1)]
    finding = board.vault.verify(pdf_pages.joined(tmp_path / "long.pdf", last), blind=True)
    assert parts(finding) == {"di": "page 4"} and finding.matches[0].share > 0.9
    crop = board.page()[500:900, 300:]
    for suspect in (crop, np.pad(crop, 60, constant_values=255)):
        assert board.vault.verify(suspect, blind=True).verdict == "inconclusive"


def test_a_source_with_a_title_page_and_a_blank_one_is_cleared(vault, tmp_path):
    source = pdfs.typeset(
        tmp_path / "paper.pdf", f"Minutes of the board meeting\f \f{minutes(3, 2)}"
    )
    vault.mark(source, "ann", out=tmp_path / "ann.pdf")
    assert vault.verify(source).verdict == "no-match"


def test_other_words_with_the_same_line_spacing_are_not_taken_for_a_page(shelf, other):
    for number in range(2):
        suspect = pages.Pages("other", [(0, pdfs.drawn(other, number, 150).astype("f4"))], 1)
        assert documents.look(shelf.library, suspect).pages == []


def test_a_pdf_that_was_never_marked_shows_no_twin_fonts(vault, shared_data, tmp_path):
    folder = shared_data / "documents" / "pdf"
    vault.mark(folder / "latex-type1-4pages.pdf", "ann", out=tmp_path / "ann.pdf")
    unrelated = [(folder / "pdfwriter-dmca-summary.pdf", n) for n in (1, 6, 8, 10)]
    finding = vault.verify(pdf_pages.joined(tmp_path / "unrelated.pdf", unrelated))
    assert finding.verdict == "no-match" and finding.name is None


def test_what_is_kept_of_a_suspect_does_not_grow_with_its_pictures(board, shelf, monkeypatch):
    monkeypatch.setattr(page_reading, "_MOST_PREVIEWS", 1)
    page = board.page()[:220].astype(np.float32)
    seen = documents.look(shelf.library, pages.Pages("long", enumerate([page] * 4), 4, unit="page"))
    glyphs = sum(len(each.slots) for places in seen.pages for each in places)
    assert len(pickle.dumps(seen)) < 60 * glyphs + 30_000


def test_patterns_that_repeat_are_not_taken_for_text():
    y, x = np.indices((400, 600))
    blinds, bricks = y % 6 < 3, (y % 7 == 0) | ((x + y // 7 * 8) % 16 == 0)
    for pattern in (blinds, bricks, blinds & (x % 6 < 3), pictures.photo(3).mean(2) / 255):
        noisy = edits.noise((230 - 180 * pattern).astype(np.uint8), 6).astype(np.float32)
        assert not list(text_blocks(noisy, Coverage()))


@pytest.mark.parametrize(
    ("numbers", "name"),
    [([2], "page 3"), ([1, 0], "pages 1 and 2"), ([11, 7, *range(6)], "pages 1 to 6, 8 and 12")],
)
def test_pages_are_named_as_people_would(numbers, name):
    assert pages.Pages("", (), 12, unit="page").part(*numbers) == name
