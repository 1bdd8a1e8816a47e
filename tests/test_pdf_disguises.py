"""A copy is found on a photo, in a mirror or behind a crop box, and a chart is not doubted."""

import cv2
import numpy as np
import pdf_pages
import pdfs
import pikepdf
import pytest
from PIL import Image

from ownmark.datasets import captures, synthetic
from ownmark.errors import RefusedError


def shares(finding):
    return {match.recipient: match.share for match in finding.matches}


def busy_picture(seed):
    """It has far more blots than a few lines of text have letters."""
    rng = np.random.default_rng(seed)
    grain = cv2.resize(rng.normal(0, 45, (100, 160)), (1600, 1000), interpolation=cv2.INTER_CUBIC)
    return (synthetic.picture(seed, 1600, 1000).mean(2) + grain).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("inverted", [False, True], ids=["dark text", "light text"])
def test_a_few_lines_on_a_busy_picture_are_found(board, inverted):
    post, lines = busy_picture(1), board.page("hal")[116:194]
    post[300:378, 200 : 200 + lines.shape[1]] = lines
    (match,) = board.vault.verify(255 - post if inverted else post).matches
    assert match.recipient == "hal" and match.region[1] > 240 and match.region[3] < 440


@pytest.mark.parametrize("axis", [0, 1], ids=["top to bottom", "left to right"])
def test_a_mirrored_page_is_traced(board, axis):
    mirrored = np.flip(board.page("cy")[:600], axis).copy()
    assert list(shares(board.vault.verify(mirrored))) == ["cy"]


def test_a_mirrored_page_is_refused_as_a_source(board, tmp_path):
    Image.fromarray(board.page("cy")[:600, ::-1]).save(tmp_path / "mirrored.png")
    with pytest.raises(RefusedError, match="issued to cy"):
        board.vault.mark(tmp_path / "mirrored.png", "zed", out=tmp_path / "zed.png")


@pytest.mark.parametrize("box", ["/CropBox", "/MediaBox"])
def test_what_a_pages_box_hides_is_read(board, tmp_path, box):
    with pikepdf.open(board.copies["di"].output) as pdf:
        del pdf.pages[1:]
        pdf.pages[0].obj[box] = [0, 0, 200, 20]
        pdf.save(tmp_path / "cropped.pdf")
    assert list(shares(board.vault.verify(tmp_path / "cropped.pdf"))) == ["di"]


def test_a_fax_of_one_copy_is_wholly_that_copy(board):
    page = board.page("bob", dpi=200)[:1200]
    lines = cv2.resize(page, None, fx=1, fy=0.5, interpolation=cv2.INTER_AREA)
    assert shares(board.vault.verify(np.uint8(255) * (lines > 150)))["bob"] > 0.9


def test_two_readers_copies_of_one_page_each_have_half(board):
    both = np.hstack([board.page("ann")[:600], board.page("bob")[:600]])
    assert shares(board.vault.verify(both)) == pytest.approx({"ann": 0.5, "bob": 0.5}, abs=0.05)


@pytest.mark.parametrize("kind", ["curves", "ticks", "mesh"])
def test_rows_of_marks_that_are_not_letters_are_cleared(board, kind):
    rng, chart = np.random.default_rng(0), np.full((1600, 2000), 255, np.uint8)
    across = np.arange(200, 1800, 3)
    for y in range(150, 1450, {"curves": 33, "ticks": 23, "mesh": 30}[kind]):
        if kind == "curves":
            points = np.c_[across, y + rng.normal(0, 5, len(across))].astype(np.int32)
            cv2.polylines(chart, [points], False, 0, 2)
        elif kind == "ticks":
            for x in rng.choice(across, 70):
                chart[y : y + 14, x : x + 8] = 0
        else:
            chart[y : y + 5, 200:1800] = chart[150:1450, y + 50 : y + 55] = 0
    small = cv2.resize(chart, (500, 400), interpolation=cv2.INTER_AREA)
    assert board.vault.verify(small).verdict == "no-match"


def test_a_photo_of_a_grid_is_cleared(board, shared_data):
    photo = shared_data / "photos" / "bsds500" / "198023.jpg"
    assert board.vault.verify(photo).verdict == "no-match"


def test_a_small_page_that_was_enlarged_into_blocks_is_not_cleared(board):
    small = captures.screenshot(board.page(dpi=captures.DPI), None, 24, quality=90)
    blocks = cv2.resize(small, None, fx=6, fy=6, interpolation=cv2.INTER_NEAREST)
    assert board.vault.verify(blocks).verdict != "no-match"


def test_the_notes_name_the_pages_that_are_mostly_a_picture(vault, tmp_path):
    text = pdfs.typeset(tmp_path / "text.pdf", synthetic.minutes(3, 1))
    Image.fromarray(busy_picture(2)).resize((595, 842)).save(tmp_path / "scan.pdf", resolution=72)
    words, scan = (((path, 0), [1, 0, 0, 1, 0, 0]) for path in (text, tmp_path / "scan.pdf"))
    logo = (tmp_path / "scan.pdf", 0), [0.1, 0, 0, 0.1, 0, 0]
    source = pdf_pages.imposed(tmp_path / "both.pdf", [[logo, words], [scan, words]])
    (note,) = vault.mark(source, ["ann"], out=tmp_path / "{to}.pdf")[0].notes
    assert "mostly a picture" in note and "every copy: 2." in note
