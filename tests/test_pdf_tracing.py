"""From a leak to its recipient. The innocent cases come first."""

import json
import shutil
from pathlib import Path

import numpy as np
import pdfs
import pictures
import pikepdf
import programs
import pytest
from PIL import Image
from programs import json_lines
from test_cli import ownmark

from ownmark import Vault
from ownmark.datasets import captures, edits
from ownmark.datasets.synthetic import minutes
from ownmark.errors import DataError, LedgerError, RefusedError, UnsafeModelError
from ownmark.schemes.font.training.sheets import held_out

RANDOM = np.random.default_rng
PARAGRAPH = np.s_[290:620, 240:1500]  # of a page at 300 dpi


def named(finding):
    return sorted(match.recipient for match in finding.matches)


@pytest.fixture
def copied(board, tmp_path):
    """A copy of the board's vault, to add to."""
    return Vault.open(shutil.copytree(board.vault.path, tmp_path / "vault"))


@pytest.mark.parametrize("blind", [False, True], ids=["informed", "blind"])
def test_the_source_and_other_documents_accuse_nobody(board, tmp_path, blind):
    other = pdfs.typeset(tmp_path / "other.pdf", "\n".join(pdfs.LINES).upper()[::-1])
    for suspect in (board.source, edits.jpeg(pdfs.drawn(board.source, 1, 96), 75), other):
        finding = board.vault.verify(suspect, blind=blind)
        assert finding.verdict == "no-match" and finding.log10_p > -3


def test_like_words_in_the_same_font_and_pictures_without_text_accuse_nobody(board, tmp_path):
    alike = pdfs.drawn(pdfs.typeset(tmp_path / "alike.pdf", minutes(3, 7)))
    blank = np.full((400, 300), 255, np.uint8)
    for suspect in (alike, blank, 255 - blank, edits.noise(blank // 2, 40), pictures.photo(3)):
        assert board.vault.verify(suspect).verdict == "no-match"


def test_the_same_document_under_another_key_accuses_nobody(board, new_vault, tmp_path):
    (theirs,) = new_vault("ff" * 32).mark(board.source, "ann", out=tmp_path / "theirs.pdf")
    finding = board.vault.verify(theirs.output)
    assert finding.verdict == "inconclusive" and "twin fonts" in finding.reason


def test_too_little_is_inconclusive(board):
    for suspect in (
        board.page()[118:146, 100:330],
        board.page()[:1, :1],
        board.page()[120:140, :150],
    ):
        assert board.vault.verify(suspect).verdict == "inconclusive"
    assert board.vault.verify(board.page()[118:146], blind=True).verdict == "inconclusive"


def test_a_crop_names_the_document_the_page_and_the_recipient(board):
    finding = board.vault.verify(edits.jpeg(board.page("bob", 1)[116:222, 200:500], 75))
    assert (named(finding), finding.name, finding.scheme) == (["bob"], "minutes", "font")
    assert finding.scores["page"] == 2 and finding.scores["candidates"] == 9
    assert "Page 2 of minutes" in finding.summary


@pytest.mark.parametrize("way", captures.STANDARD)
def test_a_paragraph_is_traced_however_it_was_captured(board, way):
    paragraph = board.page("cy", dpi=captures.DPI)[290:900, 240:2240]
    assert named(board.vault.verify(captures.STANDARD[way](paragraph, RANDOM(1)))) == ["cy"]


@pytest.mark.parametrize("degrees", [-30, 90, 200])
def test_it_may_be_turned(board, degrees):
    page = Image.fromarray(board.page("di", dpi=150)[130:500, 120:700])
    turned = page.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=60)
    assert named(board.vault.verify(turned)) == ["di"]


def test_it_may_be_part_of_a_screen_full_of_other_text(board):
    screen = edits.screenshot(board.page("ed", dpi=96)[80:420, 60:740])
    assert named(board.vault.verify(screen)) == ["ed"]


def test_a_table_of_short_numbers_is_found(copied, tmp_path):
    numbers = RANDOM(0).integers(100, 999, (9, 5))
    source = pdfs.typeset(
        tmp_path / "table.pdf", "\n".join((" " * 18).join(map(str, row)) for row in numbers)
    )
    (copy,) = copied.mark(source, "ivy", out=tmp_path / "ivy.pdf")
    assert named(copied.verify(pdfs.drawn(copy.output)[100:420])) == ["ivy"]


def test_what_is_painted_over_is_left_out(board):
    page = board.page("hal", dpi=150)[130:420, 120:800].copy()
    page[30:75, 200:], page[120:, :260], page[90:93] = 0, 255, 0
    finding = board.vault.verify(page)
    assert named(finding) == ["hal"] and finding.scores["nc"] > 0.9


def test_two_pages_side_by_side_name_both_their_recipients(board):
    spread = np.hstack([board.page("flo", 0)[100:500], board.page("gus", 1)[100:500]])
    assert named(board.vault.verify(spread)) == ["flo", "gus"]


def test_copies_that_were_mixed_are_all_named(board):
    pages = np.stack([board.page(each, dpi=144) for each in ("ann", "cy", "hal")])
    y, x = np.indices(pages.shape[1:])
    mixed = np.take_along_axis(pages, ((y // 36 + x // 90) % 3)[None], 0)[0]
    assert named(board.vault.verify(mixed)) == ["ann", "cy", "hal"]


def test_a_pdf_may_be_ours_rearranged_or_scanned(board, tmp_path):
    bob, cy = (pikepdf.open(board.copies[each].output) for each in ("bob", "cy"))
    with pikepdf.new() as mixed, bob, cy:
        mixed.pages.extend([bob.pages[1], cy.pages[0]])
        mixed.save(tmp_path / "mixed.pdf")
    assert named(board.vault.verify(tmp_path / "mixed.pdf")) == ["bob", "cy"]
    scan = captures.scan(board.page("di", 1, captures.DPI), RANDOM(0))
    Image.fromarray(scan).save(tmp_path / "scan", "PDF", resolution=200)
    assert named(board.vault.verify(tmp_path / "scan")) == ["di"]


def test_poppler_draws_and_reprints_it(board, tmp_path, poppler):
    copy = board.copies["hal"].output
    programs.run("pdftocairo", "-pdf", "-f", 2, copy, tmp_path / "printed.pdf")
    dark = captures.dark_mode(pdfs.by_poppler(copy, dpi=96))
    for suspect in (tmp_path / "printed.pdf", dark):
        assert named(board.vault.verify(suspect)) == ["hal"]


def test_text_that_stands_in_many_places_is_tried_in_each(copied, tmp_path):
    clause = minutes(5, 1)
    for seed, name in enumerate(("draft", "final")):
        pages = "\f".join(f"{clause}\n\n{minutes(20 + seed + n, 1)}" for n in range(6))
        source = pdfs.typeset(tmp_path / f"{name}.pdf", pages)
        copies = copied.mark(source, ["ann", "bob"], out=tmp_path / "{name}-{to}.pdf")
    finding = copied.verify(pdfs.drawn(copies[1].output, 4)[116:225])
    assert (named(finding), finding.name, finding.scores["page"]) == (["bob"], "final", 5)
    assert finding.scores["candidates"] >= 13 * 6


def test_the_blind_reader_needs_no_original(board, copied):
    for sealed in copied.path.rglob("*.sealed"):
        sealed.unlink()
    page = board.page("flo", 1, 144)
    for suspect in (page, edits.rotate(255 - page, 1.2)[::-1, ::-1]):
        finding = copied.verify(suspect, blind=True)
        assert named(finding) == ["flo"] and finding.scores["page"] == 2
    assert finding.scores["candidates"] >= 8 * 2 * 5 and finding.owner_report is None
    with pytest.raises(LedgerError, match="missing"):
        copied.verify(page)


def test_chinese_that_training_never_saw_is_read_both_ways(vault, tmp_path, poppler):
    font = next(Path("/usr/share/fonts").rglob("gbsn00lp.ttf"), None)
    if not font:
        pytest.skip("fonts-arphic-gbsn00lp is not installed")
    common = bytes(b for row in range(0xB0, 0xD7) for at in range(0xA1, 0xFF) for b in (row, at))
    unseen = list(filter(held_out, common.decode("gb2312")))
    (tmp_path / "\u901a\u77e5.txt").write_text("".join(RANDOM(0).choice(unseen, 252)))
    to = ["\u738b\u82b3", "\u674e\u660e"]
    _, copy = vault.mark(tmp_path / "\u901a\u77e5.txt", to, font=font, out=tmp_path / "{to}.pdf")
    for blind in (False, True):
        finding = vault.verify(pdfs.by_poppler(copy.output, dpi=96), blind=blind)
        assert named(finding) == to[1:] and finding.scores["nc"] > 0.9


def test_tuning_learns_a_printer_and_never_judges_the_copy_it_saw(board, copied, tmp_path):
    def printed(recipient, number):
        """By a printer that leans every glyph."""
        page = board.page(recipient, number, 200)[:1400]
        for top in range(152, len(page) - 50, 50):
            page[top : top + 50] = (
                edits.affine(255 - page[top : top + 50], [[1, 0.02], [0, 1]]) ^ 255
            )
        return page

    before = [copied.verify(printed(each, 0), blind=True).log10_p for each in ("ann", "bob")]
    scans = [pictures.save(tmp_path / f"{n}.png", printed("ann", n)) for n in (0, 1)]
    tuning = copied.tune(scans)
    assert tuning.kept and tuning.after > tuning.before
    own, other = (copied.verify(printed(each, 0), blind=True) for each in ("ann", "bob"))
    assert own.log10_p == before[0] and other.log10_p < before[1] and named(other) == ["bob"]
    assert not copied.verify(board.source, blind=True).matches
    with pytest.raises(DataError, match="not a readable scan"):
        copied.tune(board.source)


def test_a_copy_is_not_marked_again(board, copied, tmp_path):
    with pikepdf.open(board.copies["bob"].output) as pdf:
        pdf.save(tmp_path / "resaved.pdf", linearize=True)
    for source in (board.copies["bob"].output, tmp_path / "resaved.pdf"):
        with pytest.raises(RefusedError, match=r"already marked.* issued to bob"):
            copied.mark(source, "ivy", out=tmp_path / "ivy.pdf")
    (again,) = copied.mark(board.source, "bob", out=tmp_path / "bob.pdf")
    assert again.copy == board.copies["bob"].copy
    assert (pdfs.drawn(again.output) == board.page("bob")).all()


def test_one_vault_traces_photos_and_pages_and_shares_alpha_between_them(board, copied, tmp_path):
    photo = pictures.save(tmp_path / "photo.png", pictures.photo(3))
    (copy,) = copied.mark(photo, "acme", out=tmp_path / "acme.png")
    either, alone = (copied.verify(copy.output, scheme=each) for each in (None, "ring"))
    assert (
        named(either) == ["acme"] and either.scores["candidates"] == 2 * alone.scores["candidates"]
    )
    page = copied.verify(board.page()[100:400])
    assert named(page) == ["ann"] and page.scores["candidates"] == 18
    unmarked = copied.verify(pdfs.drawn(board.source)[100:400])
    assert unmarked.verdict == "no-match" and "data:image" not in Path(unmarked.report).read_text()
    assert not copied.verify(board.page()[100:400], name="memo").matches


def test_a_folders_pdfs_are_read_whether_documents_or_images_were_marked(board, studio, tmp_path):
    for path in (board.source, studio.source):
        shutil.copy(path, tmp_path)
    assert [len(list(each.vault.verify_each(tmp_path))) for each in (board, studio)] == [2, 2]


def test_marking_a_file_does_not_make_it_safe_to_load_as_a_model(spare, tmp_path):
    (tmp_path / "memo.txt").write_text(minutes(4, 1))
    spare.mark(tmp_path / "memo.txt", "ann", out=tmp_path / "ann.pdf")
    with pytest.raises(UnsafeModelError):
        spare.verify(shutil.copy(tmp_path / "memo.txt", tmp_path / "memo.pkl"))


def test_only_the_owners_report_shows_the_page(board):
    finding = board.vault.verify(board.page("gus", 1)[116:222, 200:500])
    logged, private = Path(finding.report), Path(finding.owner_report)
    assert "issued to gus" in logged.read_text() and "<svg" not in logged.read_text()
    assert "data:image" not in logged.read_text() and private.read_text().count("data:image") == 2
    assert "agrees" in private.read_text() and private.stat().st_mode & 0o077 == 0
    in_mlflow = [p for p in (board.vault.path / "artifacts").rglob("*") if p.is_file()]
    assert not any(word in p.read_bytes() for p in in_mlflow for word in (b"%PDF", b"pension"))


def test_in_a_browser_the_owners_report_is_one_page_and_runs_nothing(board, copied, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    (copy,) = copied.mark(board.source, "<i>", name="<script>", out=tmp_path / "copy.pdf")
    report = Path(copied.verify(copy.output).owner_report).as_uri()
    page = programs.browser(tmp_path / "profile", "--dump-dom", report).stdout
    assert "Where it is on page" in page and "<script>" not in page and "<i>" not in page
    programs.browser(tmp_path / "profile", f"--print-to-pdf={tmp_path / 'report.pdf'}", report)
    assert len(pikepdf.open(tmp_path / "report.pdf").pages) == 1


def test_the_command_line_marks_verifies_and_stresses(vault, tmp_path):
    pdfs.document(pdfs.not_embedded("/Helvetica")).save(tmp_path / "memo.pdf")
    (tmp_path / "readers.csv").write_text("name\nann\nbob\n")
    to, out = f"@{tmp_path / 'readers.csv'}", tmp_path / "out" / "{to}.pdf"
    done = ownmark(vault, "mark", tmp_path / "memo.pdf", "--to", to, "--out", out, "--json")
    assert [line["pages"] for line in json_lines(done.stdout)] == [[1], [1]]
    assert "Helvetica is not embedded" in done.stderr

    done = ownmark(vault, "verify", tmp_path / "out", "--json")
    assert [line["matches"][0]["recipient"] for line in json_lines(done.stdout)] == ["ann", "bob"]
    done = ownmark(vault, "verify", tmp_path / "out/bob.pdf", "--blind")
    assert done.exit_code == 0 and "issued to bob" in done.stdout
    done = ownmark(vault, "verify", shutil.copy(tmp_path / "readers.csv", tmp_path / "leak.txt"))
    assert done.exit_code == 2 and "plain text" in done.stderr

    outcomes = json_lines(ownmark(vault, "stress", tmp_path / "out/ann.pdf", "--json").stdout)
    assert len(outcomes) == 22 and sum(each["traced"] for each in outcomes) > 18, json.dumps(
        outcomes
    )
    assert ownmark(vault, "stress", tmp_path / "memo.pdf").exit_code == 2


def test_an_issued_file_is_read_only_until_it_is_named_and_any_other_is_read_on(board, tmp_path):
    copy = Path(board.copies["ann"].output)
    (tmp_path / "resaved.pdf").write_bytes(copy.read_bytes() + b"\n")
    intact, resaved = map(board.vault.verify, (copy, tmp_path / "resaved.pdf"))
    assert named(intact) == named(resaved) == ["ann"] and not intact.notes
    assert intact.scores["glyphs"] < resaved.scores["glyphs"]
