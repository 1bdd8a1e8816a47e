"""Each match in a document stands alone, and a copy is never a source by accident."""

import re
import shutil
from pathlib import Path

import numpy as np
import pdf_pages
import pdfs
import pikepdf
import programs
import pytest
from PIL import Image

from ownmark import Vault
from ownmark.datasets.synthetic import minutes
from ownmark.errors import RefusedError
from ownmark.media.pdf.screening import pages_that_may_hold_twins


@pytest.fixture
def copied(board, tmp_path):
    return Vault.open(shutil.copytree(board.vault.path, tmp_path / "vault"))


@pytest.fixture(scope="module")
def cover(tmp_path_factory):
    return pdfs.typeset(tmp_path_factory.mktemp("cover") / "cover.pdf", minutes(30, 1)[::-1]), 0


def with_lines_changed(source, path, change):
    """Write the first page, after `change` has edited the list of its lines' instructions."""
    with pikepdf.open(source) as pdf:
        del pdf.pages[1:]
        head, *lines, last = pdf.pages[0].Contents.read_bytes().split(b"T*")
        pdf.pages[0].Contents.write(b"T*".join([head, *change(lines), last]))
        pdf.save(path)
    return path


def test_two_documents_and_two_readers_each_get_their_own_page_and_copy(board, tmp_path):
    memo, bob, cy = board.source.with_name("memo.pdf"), board.copies["bob"], board.copies["cy"]
    mixed = pdf_pages.joined(tmp_path / "mixed.pdf", [(bob.output, 1), (memo, 0), (cy.output, 0)])
    finding = board.vault.verify(mixed)
    found = {m.recipient: (m.name, m.part, m.scores["page"]) for m in finding.matches}
    assert found == {
        "bob": ("minutes", "page 1", 2),
        "zed": ("memo", "page 2", 1),
        "cy": ("minutes", "page 3", 1),
    }
    assert len({match.log10_p for match in finding.matches}) == 3
    assert all(match.share > 0.95 and match.scores["nc"] > 0.98 for match in finding.matches)

    sections = re.findall(r"<section>(.*?)</section>", Path(finding.owner_report).read_text(), re.S)
    for match, section in zip(finding.matches, sections, strict=True):
        assert f"against {match.recipient}'s copy" in section
        assert f"Where it is on page {match.scores['page']}." in section
        assert int(re.search(r"disagrees&nbsp;\((\d+)\)", section)[1]) < 10
    assert "data:image" not in Path(finding.report).read_text()


@pytest.mark.parametrize("blind", [False, True], ids=["informed", "blind"])
def test_other_words_in_a_copys_twins_are_said_to_be_other_content(board, tmp_path, blind):
    def reworded(line):
        """Keep each glyph's twin and the spaces, and shuffle the letters."""
        strings = b"".join(re.findall(rb"<([0-9a-f]*)>", line))
        codes = re.findall(rb"....", strings)
        space = max(codes, key=codes.count, default=None)
        letters = iter(np.random.default_rng(0).permutation([c for c in codes if c != space]))
        return re.sub(
            rb"(?<=<)[0-9a-f]*(?=>)",
            lambda run: re.sub(
                rb"....", lambda c: c[0] if c[0] == space else next(letters), run[0]
            ),
            line,
        )

    forged = with_lines_changed(
        board.copies["ann"].output,
        tmp_path / "forged.pdf",
        lambda lines: [*lines[:2], *map(reworded, lines[2:])],
    )
    finding = board.vault.verify(forged, blind=blind)
    assert [match.recipient for match in finding.matches] == ["ann"]
    assert finding.matches[0].share < 0.2 and "mostly other content" in finding.headline


@pytest.mark.parametrize("form", ["page", "lines", "turned", "picture", "reprinted"])
def test_a_source_that_holds_a_copy_anywhere_is_refused(board, copied, cover, tmp_path, form):
    copy, inner = board.copies["bob"].output, tmp_path / "inner.pdf"
    if form == "page":
        pdf_pages.joined(inner, [(copy, 1)])
    elif form == "lines":
        lines = with_lines_changed(copy, tmp_path / "lines.pdf", lambda lines: lines[:1])
        full = pdfs.typeset(tmp_path / "full.pdf", "\n" * 5 + minutes(31, 9)[::-1])
        pdf_pages.imposed(inner, [[((each, 0), [1, 0, 0, 1, 0, 0]) for each in (full, lines)]])
    elif form == "turned":
        pdf_pages.imposed(inner, [[((copy, 1), [0, 0.6, -0.6, 0, 550, 100])]])
    elif form == "picture":
        Image.fromarray(board.page("bob", 1)).save(inner, resolution=120)
    elif not shutil.which("pdftocairo"):
        pytest.skip("poppler-utils is not installed")
    else:
        programs.run("pdftocairo", "-pdf", "-f", 2, copy, inner)
    pack = pdf_pages.joined(tmp_path / "pack.pdf", [cover] * 3 + [(inner, 0)] + [cover] * 3)
    with pytest.raises(RefusedError, match=r"already marked.* issued to bob"):
        copied.mark(pack, "ivy", out=tmp_path / "ivy.pdf", force=True)
    assert not (tmp_path / "ivy.pdf").exists()


def test_pages_of_plain_text_are_not_drawn_to_look_for_a_copy(board, cover, tmp_path):
    pack = [cover, (board.source, 0), (board.copies["bob"].output, 1), (board.source, 1)]
    with pikepdf.open(pdf_pages.joined(tmp_path / "pack.pdf", pack)) as pdf:
        assert list(pages_that_may_hold_twins(pdf)) == [2]
        pdf.pages[0].Contents.write(b"0 0 m" + b" 1 2 3 4 5 6 c" * 300 + b" f")  # as outlines are
        assert list(pages_that_may_hold_twins(pdf)) == [0, 2]


def test_a_copy_that_is_marked_on_purpose_names_the_new_recipient(board, copied, cover, tmp_path):
    pack = pdf_pages.joined(tmp_path / "pack.pdf", [(board.copies["bob"].output, 0), cover])
    (ivy,) = copied.mark(pack, "ivy", out=tmp_path / "ivy.pdf", from_copy=True)
    with pytest.raises(RefusedError, match="issued to bob"):
        copied.mark(pack, "jo", out=tmp_path / "jo.pdf")

    page = pdfs.drawn(ivy.output, 0, 110)
    for suspect in (ivy.output, page, page[105:205], page[300:420, 200:600]):
        (match,) = copied.verify(suspect).matches
        assert (match.recipient, [each.recipient for each in match.via]) == ("ivy", ["bob"])
    for suspect in (board.copies["bob"].output, board.page("bob"), pack):
        (match,) = copied.verify(suspect).matches
        assert (match.recipient, [each.recipient for each in match.derived]) == ("bob", ["ivy"])
    assert [match.recipient for match in copied.verify(board.page("cy")).matches] == ["cy"]
