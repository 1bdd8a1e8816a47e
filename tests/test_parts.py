"""`no-match` means that every page, frame, picture and region was read."""

import base64
import gzip
import json
import shutil
from pathlib import Path

import layouts
import numpy as np
import pictures
import pikepdf
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from nets import named
from pictures import photo, save
from PIL import Image

from ownmark import Finding, Vault, audit
from ownmark.datasets import edits
from ownmark.errors import RefusedError, UsageError
from ownmark.media import parts
from ownmark.media.brightness import Grey
from ownmark.schemes.ring import reading, regions


@pytest.fixture(scope="module")
def office(board, tmp_path_factory):
    """The board's vault, in which a photo was also marked; and that copy's pixels."""
    folder = tmp_path_factory.mktemp("office")
    vault = Vault.open(shutil.copytree(board.vault.path, folder / "vault"))
    (copy,) = vault.mark(save(folder / "proof.png", photo(3)), "acme", out=folder / "acme.png")
    return vault, pictures.shown(copy.output)


STACKS = {
    "two.tif": ("page 2", layouts.animation, {}),
    "floats.tif": ("page 2", layouts.float_stack, {}),
    "two.gif": ("frame 2", layouts.animation, {}),
    "two.png": ("frame 2", layouts.animation, {}),
    "two.webp": ("frame 2", layouts.animation, {"quality": 92}),
    "two.mpo": ("picture 2", layouts.animation, {"quality": 92}),
    "cine.dcm": ("frame 2", layouts.cine, {}),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_copy_on_a_later_page_or_frame_is_named(studio, tmp_path, name):
    part, write, options = STACKS[name]
    finding = studio.vault.verify(write(tmp_path / name, [photo(4), studio.pixels()], **options))
    assert [(each.recipient, each.part) for each in finding.matches] == [("acme", part)]
    assert [each.schemes for each in finding.tested] == [("ring",)] * 2 and part in finding.headline


def test_unrelated_frames_are_cleared_and_share_alpha(studio, tmp_path):
    finding = studio.vault.verify(layouts.animation(tmp_path / "a.tif", [photo(4), photo(5)]))
    assert finding.verdict == "no-match"
    assert [each.part for each in finding.tested] == ["page 1", "page 2"]
    assert finding.scores["candidates"] == 2 * studio.vault.verify(photo(4)).scores["candidates"]


def test_frames_that_are_not_read_clear_nothing(studio, tmp_path, monkeypatch):
    stack = layouts.animation(tmp_path / "a.tif", [photo(4), photo(5), studio.pixels()])
    (cut := tmp_path / "cut.tif").write_bytes(stack.read_bytes()[:-200_000])
    damaged = studio.vault.verify(cut)
    assert damaged.verdict == "inconclusive" and "Page 3: It cannot be read" in damaged.reason
    with pytest.raises(UsageError, match="several frames"):
        studio.vault.verify(Image.open(stack))
    monkeypatch.setattr(parts, "MAX_PICTURES", 1)
    long = studio.vault.verify(stack)
    assert long.verdict == "inconclusive" and "limit" in long.reason


@pytest.mark.parametrize("placing", layouts.PLACINGS)
def test_a_copy_inside_a_pdf_is_named(studio, tmp_path, placing):
    finding = studio.vault.verify(layouts.brochure(tmp_path / "b.pdf", studio.pixels(), placing))
    (match,) = finding.matches
    assert match.recipient == "acme" and match.part in [each.part for each in finding.tested]


def test_an_unrelated_pdf_is_cleared_with_its_icon_skipped(office, tmp_path):
    finding = office[0].verify(layouts.brochure(tmp_path / "b.pdf", photo(4)))
    tested = {each.part: each for each in finding.tested}
    assert finding.verdict == "no-match" and tested["page 1"].schemes == ("font",)
    assert "too small" in tested["page 2, picture 2"].skipped
    assert "ring" in tested["page 2, picture 1"].schemes
    assert "Page 2, picture 2: skipped" in Path(finding.report).read_text()


def test_an_attachment_that_could_be_a_copy_is_not_cleared(studio, tmp_path):
    pdf = layouts.with_attachment(layouts.brochure(tmp_path / "b.pdf", photo(4)), "a.xml", b"<a/>")
    icon = save(tmp_path / "icon.png", photo(4)[:32, :32]).read_bytes()
    assert studio.vault.verify(layouts.with_attachment(pdf, "i.png", icon)).verdict == "no-match"
    leak = Path(studio.copies["acme"].output).read_bytes()
    for hidden in (leak, gzip.compress(leak), b"<img src='data:," + base64.b64encode(leak)):
        finding = studio.vault.verify(layouts.with_attachment(pdf, "notes", hidden))
        assert "Attachment notes: It was not read" in finding.reason


def test_a_page_and_a_photo_in_one_pdf_each_stand_alone(office, board, tmp_path):
    vault, marked = office
    locked = pikepdf.Encryption(user="pw", owner="pw")
    base = board.copies["bob"].output
    pack = layouts.brochure(tmp_path / "pack.pdf", marked, base=base, encryption=locked)
    finding = vault.verify(pack, password="pw")
    page, picture = finding.matches
    assert (page.recipient, page.name, page.scheme) == ("bob", "minutes", "font")
    assert (picture.recipient, picture.name, picture.scheme) == ("acme", "images", "ring")
    report = Path(finding.report).read_text()
    for claim in ("minutes issued to bob (page", f"proof.png issued to acme ({picture.part}; "):
        assert claim in finding.headline and claim in report
    private = Path(finding.owner_report).read_text()
    assert "Where it is on page" in private and "with the marked picture outlined" in private
    assert "data:image" not in report
    assert Finding.from_dict(json.loads(json.dumps(finding.to_dict()))) == finding
    finding.save(tmp_path / "case.zip")
    result = audit(tmp_path / "case.zip", password="pw")
    assert result.valid and result.matches[1].part == picture.part
    again, _ = vault.verify_each([pack, board.copies["ann"].output], password="pw", jobs=1)
    assert [each.copy for each in again.matches] == [page.copy, picture.copy]


def test_a_documents_page_is_found_in_a_scan_and_on_a_slide(office, board, tmp_path):
    page = board.page("cy")
    scan = layouts.animation(tmp_path / "scan.tif", [np.full_like(page, 255), page])
    for suspect, part in (
        (scan, "page 2"),
        (layouts.brochure(tmp_path / "s.pdf", page), "page 2"),
    ):
        finding = office[0].verify(suspect)
        assert named(finding) == ["cy"] and part in finding.matches[0].part
        assert audit(finding.save(f"{suspect}.zip").path).valid


def test_a_scheme_that_was_left_out_clears_nothing(office):
    vault, marked = office
    finding = vault.verify(marked, scheme="font")
    assert finding.verdict == "inconclusive" and "ring copies" in finding.reason


@pytest.mark.parametrize(("left", "top", "scale"), [(20, 30, 1), (2590, 1500, 0.75)])
def test_a_copy_in_a_corner_of_a_layout_is_named_with_its_place(studio, left, top, scale):
    piece = edits.resize(studio.pixels("cog"), scale)
    suspect = edits.jpeg(layouts.layout((piece, left, top), size=(3100, 2000)), 90)
    finding = studio.vault.verify(suspect)
    (match,) = finding.matches
    box = left, top, left + piece.shape[1], top + piece.shape[0]
    assert match.recipient == "cog" and match.region == pytest.approx(box, abs=20)
    assert 0.7 < match.share / (piece.size / suspect.size) < 2
    assert "mostly other content" in finding.headline


def test_two_copies_in_one_picture_are_both_named(studio):
    both = np.hstack([studio.pixels("acme"), studio.pixels("cog")])
    matches = {each.recipient: each for each in studio.vault.verify(both).matches}
    assert matches.keys() == {"acme", "cog"}
    assert matches["acme"].region == pytest.approx((0, 0, 512, 512), abs=20)
    assert matches["cog"].region == pytest.approx((512, 0, 1024, 512), abs=20)


def test_a_banner_in_a_pdf_and_a_page_that_is_called_a_preview_are_read(studio, tmp_path):
    banner = layouts.brochure(tmp_path / "b.pdf", studio.pixels()[:110])
    with tifffile.TiffWriter(stack := tmp_path / "s.tif") as file:
        file.write(photo(4))
        file.write(studio.pixels(), subfiletype=1)
    assert named(studio.vault.verify(banner)) == named(studio.vault.verify(stack)) == ["acme"]


def test_a_copy_in_one_band_or_with_an_untagged_fill_is_named(vault, tmp_path):
    source = pictures.save_scene(tmp_path / "in.tif", pictures.bands(count=1))
    (copy,) = vault.mark(source, "acme", out=tmp_path / "copy.tif")
    marked = pictures.read_scene(copy.output)
    others = [pictures.bands(seed) for seed in (4, 5, 6)]
    stack = pictures.save_scene(tmp_path / "stack.tif", np.concatenate([*others, marked]))
    assert [(each.recipient, each.part) for each in vault.verify(stack).matches] == [
        ("acme", "band 10")
    ]
    with pytest.raises(RefusedError, match="issued to acme"):
        vault.mark(stack, "zed", out=tmp_path / "zed.tif")
    for fill in (-9999, -3.4e38):
        filled = np.where(marked == 0, fill, marked / 10_000).astype(np.float32)
        assert named(vault.verify(pictures.save_scene(tmp_path / "f.tif", filled))) == ["acme"]


def test_white_on_nothing_is_seen():
    pixels = np.full((9, 9, 4), 255, np.uint8)
    pixels[3:, :, 3] = 0
    assert Grey.of(pixels).values[[0, 8], 0].tolist() == [255, 0]


def test_a_mark_under_mostly_another_picture_says_so(studio):
    marked = studio.pixels()
    forged = (photo(4) + (marked - photo(3).astype(float))).clip(0, 255).astype(np.uint8)
    forged[:, :180] = marked[:, :180]
    finding = studio.vault.verify(forged)
    assert 0.2 < finding.matches[0].share < 0.5 and "mostly other content" in finding.headline
    for edit in ("none", "JPEG 30", "noise 10", "rotate 45", "crop to 25%"):
        assert studio.vault.verify(edits.STANDARD[edit](marked)).matches[0].share > 0.85


def test_a_picture_too_large_to_search_is_not_cleared(studio, monkeypatch):
    monkeypatch.setattr(reading, "MOST_SEARCHED", 100_000)
    assert "Only its middle was read" in studio.vault.verify(photo(4)).reason


def test_a_size_at_which_a_copy_would_not_be_named_clears_nothing(vault, tmp_path):
    source = save(tmp_path / "wide.png", edits.resize(photo(5, 780, 520), 2))
    (copy,) = vault.mark(source, "acme", out=tmp_path / "copy.png")
    marked = pictures.shown(copy.output)
    for width in (270, 320, 480):
        small = edits.shared(marked, width, 60)
        framed = np.pad(small[:, ::-1], ((90, 90), (40, 40), (0, 0)))
        for suspect in (small, framed, layouts.brochure(tmp_path / "b.pdf", small)):
            finding = vault.verify(suspect)
            assert finding.verdict == "match" or "too small to read" in finding.reason
    assert vault.verify(photo(6, 480, 320)).verdict == "no-match"
    assert vault.verify(source).verdict == "no-match"


@given(st.integers(48, 20_000), st.sampled_from([1, 2, 4, 16]))
def test_the_blocks_of_the_search_leave_no_gap(side, factor):
    starts, block = regions._starts(side, factor), regions._BLOCK * factor
    assert starts[0] == 0 and side - starts[-1] - block < block / 6
    assert all(step < block for step in np.diff(starts))
