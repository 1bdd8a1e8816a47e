"""Whom an image accuses. The innocent come first."""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import pictures
import programs
import pytest
from nets import named
from pictures import photo, psnr, save
from PIL import Image

from ownmark.datasets import edits
from ownmark.errors import DataError, LedgerError, UsageError
from ownmark.schemes.ring.reading import most_readings
from ownmark.schemes.ring.template import Pattern


def grey(pixels):
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


UNMARKED = {
    "the source": lambda: photo(3),
    "another photo": lambda: photo(4),
    "white": lambda: np.full((400, 400), 255, np.uint8),
    "zeros of 16 bits": lambda: np.zeros((400, 400), np.uint16),
    "noise": lambda: edits.noise(np.full((300, 900), 128, np.uint8), 30),
    "stripes": lambda: np.uint8(
        128 + 99 * np.sin(np.add.outer(*np.ogrid[:600, :600][::-1]))
    ).squeeze(),
    "NaN": lambda: np.full((300, 300), np.nan),
}


@pytest.mark.parametrize("kind", UNMARKED)
def test_an_unmarked_image_accuses_nobody(studio, kind):
    finding = studio.vault.verify(UNMARKED[kind]())
    assert finding.verdict == "no-match" and finding.message is None
    json.dumps(finding.to_dict(), allow_nan=False)


def test_another_owners_copy_accuses_nobody(studio, new_vault, tmp_path):
    (theirs,) = new_vault("ff" * 32).mark(studio.source, "acme", out=tmp_path / "theirs.png")
    assert studio.vault.verify(theirs.output).verdict == "no-match"
    assert studio.vault.verify(theirs.output, original=studio.source).verdict == "no-match"


def test_each_copy_names_its_recipient_alone(studio):
    for recipient, copy in studio.copies.items():
        for suspect in (copy.output, Image.open(copy.output), studio.pixels(recipient) / 255):
            finding = studio.vault.verify(suspect)
            assert [(m.recipient, m.copy) for m in finding.matches] == [(recipient, copy.copy)]
            assert finding.scores["nc"] > 0.95
            assert finding.scores["candidates"] == 3 * most_readings(photo(3).shape[1::-1])
        assert psnr(studio.pixels(recipient), photo(3)) == pytest.approx(copy.quality["psnr"], 1e-3)
        assert copy.quality["psnr"] > 40 and copy.name == "images" and copy.scheme == "ring"


EDITS = edits.STANDARD | edits.HARDER
EDITS["negative"] = lambda pixels: 255 - pixels
EDITS["JPEG, then grey"] = lambda pixels: grey(edits.jpeg(pixels, 75))
EDITS["slight perspective"] = lambda pixels: edits.perspective(pixels, 0.005)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_traced(studio, edit):
    finding = studio.vault.verify(EDITS[edit](studio.pixels("bolt")))
    assert named(finding) == ["bolt"] and finding.scores["likeness"] > 0.5


def test_a_large_photo_is_traced_after_sharing(vault, tmp_path):
    source = save(tmp_path / "large.jpg", edits.resize(photo(5, 1000, 750), 3.3), quality=92)
    (copy,) = vault.mark(source, "acme", out=tmp_path / "copy.jpg")
    for edit in ("shared twice", "screenshot", "rotate 7, crop to 50%, shared", "crop to 25%"):
        assert named(vault.verify(EDITS[edit](pictures.shown(copy.output)))) == ["acme"]
    assert vault.verify(copy.output).scores["scale"] == 1


def test_two_copies_averaged_name_both_and_no_third(studio):
    mean = np.uint8(np.rint(studio.pixels("acme") / 2 + studio.pixels("cog") / 2))
    assert sorted(named(studio.vault.verify(mean))) == ["acme", "cog"]


def test_copies_of_many_images_are_told_apart_and_all_count(vault, tmp_path):
    for seed, count in ((1, 150), (2, 1)):
        source = save(tmp_path / f"{seed}.jpg", photo(seed, 256, 256), quality=95)
        vault.mark(source, [f"r{n}" for n in range(count)], out=tmp_path / "{to}-{file}")
    finding = vault.verify(tmp_path / "r77-1.jpg")
    assert named(finding) == ["r77"]
    assert finding.scores["candidates"] == 151 * most_readings((256, 256))
    assert "copy of 2.jpg issued to r0" in vault.verify(tmp_path / "r0-2.jpg").headline
    assert len(vault.list()) == 151


def test_images_under_another_name_are_found_or_left_out(vault, tmp_path):
    for seed, name in ((1, None), (2, "archive")):
        source = save(tmp_path / f"{seed}.png", photo(seed))
        vault.mark(source, "acme", name=name, out=tmp_path / "copy-{file}")
    assert vault.verify(tmp_path / "copy-1.png").name == "images"
    assert vault.verify(tmp_path / "copy-2.png").name == "archive"
    excluded = vault.verify(tmp_path / "copy-2.png", name="images")
    assert excluded.verdict == "inconclusive" and "a copy of archive" in excluded.reason
    unrelated = vault.verify(photo(9), name="images")
    assert unrelated.verdict == "no-match" and unrelated.only == "images"
    assert "copy of images. No other was tested" in unrelated.headline


WITH_ORIGINAL = {
    "ring notched out": pictures.notched,
    "tile folded and subtracted": pictures.folded,
    "notched, turned and shrunk": lambda g: edits.resize(
        edits.rotate(pictures.notched(g), 20), 0.8
    ),
    "perspective": lambda g: edits.perspective(g, 0.12),
    "a small mirrored crop": lambda g: g[300:410, 350:240:-1],
}


@pytest.mark.parametrize("edit", WITH_ORIGINAL)
def test_the_original_reads_what_is_lost_without_it(studio, edit):
    suspect = WITH_ORIGINAL[edit](grey(studio.pixels("cog")))
    finding = studio.vault.verify(suspect, original=studio.source)
    assert named(finding) == ["cog"] and "original subtracted" in Path(finding.report).read_text()
    innocent = WITH_ORIGINAL[edit](grey(photo(3)))
    assert studio.vault.verify(innocent, original=studio.source).matches == ()


@pytest.mark.parametrize("kind", ["a copy", "resaved", "with a faint negative of a mark"])
def test_only_a_recorded_source_is_an_original(studio, tmp_path, kind):
    faint = np.rint(photo(3) - 0.06 * (studio.pixels() - photo(3).astype(float)))
    original = {
        "a copy": lambda: studio.copies["acme"].output,
        "resaved": lambda: save(tmp_path / "o.jpg", photo(3)),
        "with a faint negative of a mark": lambda: save(tmp_path / "o.png", np.uint8(faint)),
    }[kind]()
    with pytest.raises(UsageError, match=r"is itself marked|is no recorded source"):
        studio.vault.verify(photo(3), original=original)


def test_a_doctored_source_accuses_nobody_of_another_sources_copy(studio, vault, tmp_path):
    (copy,) = vault.mark(studio.source, "acme", out=tmp_path / "acme.png")
    negative = 2.0 * photo(3) - pictures.shown(copy.output)
    doctored = save(tmp_path / "doctored.png", np.uint8(negative.clip(0, 255)))
    vault.mark(doctored, "zed", out=tmp_path / "zed.png", from_copy=True)
    assert vault.verify(photo(3), original=doctored).matches == ()


@pytest.mark.parametrize("seed", [4, 5, 6])
def test_a_mark_moved_onto_another_picture_names_nobody(studio, seed):
    forged = photo(seed) + 1.5 * (studio.pixels().astype(float) - photo(3))
    finding = studio.vault.verify(edits.rotate(np.uint8(np.rint(forged).clip(0, 255)), seed - 4))
    assert finding.verdict == "inconclusive" and "different content" in finding.reason
    assert finding.matches == () and "acme" not in Path(finding.report).read_text()


def test_a_match_too_plain_to_compare_stands_and_says_so(vault, tmp_path):
    source = save(tmp_path / "grey.png", np.full((400, 400), 128, np.uint8))
    (copy,) = vault.mark(source, "acme", out=tmp_path / "copy.png")
    finding = vault.verify(pictures.shown(copy.output)[50:200, 100:250])
    assert named(finding) == ["acme"] and "too small or too plain to compare" in finding.notes[0]


@pytest.mark.parametrize("side", [1, 7, 47, 100])
def test_too_small_a_suspect_is_inconclusive(studio, side):
    finding = studio.vault.verify(photo(3)[-side:, -side:])
    assert finding.verdict == "inconclusive" and "too small" in finding.reason


def test_our_template_without_a_readable_copy_is_inconclusive(studio):
    finding = studio.vault.verify(studio.pixels(), alpha=1e-300)
    assert finding.verdict == "inconclusive" and "carries our template" in finding.reason


def test_a_rerun_gives_the_same_file(studio, tmp_path):
    (again,) = studio.vault.mark(studio.source, "acme", out=tmp_path / "again.png")
    assert (again.copy, again.sha256) == (studio.copies["acme"].copy, studio.copies["acme"].sha256)


def test_a_ledger_with_no_images_clears_no_image(lab):
    with pytest.raises(LedgerError, match="empty of images"):
        lab.vault.verify(photo(3))


@pytest.mark.parametrize("shape", [(5,), (2, 300, 300, 3), (0, 0)])
def test_an_array_that_is_no_picture_is_named(studio, shape):
    with pytest.raises(DataError, match="not one picture"):
        studio.vault.verify(np.zeros(shape))


def test_the_report_shows_the_suspect_its_ring_and_what_was_undone(studio):
    finding = studio.vault.verify(edits.resize(edits.rotate(studio.pixels(), 30), 0.8))
    page, logged = Path(finding.owner_report).read_text(), Path(finding.report).read_text()
    assert "data:image" not in logged and "30.0°" in logged and "<sup>" not in logged
    assert page.count("data:image/jpeg") == 2 and "<circle" in page
    assert "30.0°" in page and "80.1%" in page and "copy of proof.png issued to acme" in page


def test_no_thumbnail_or_template_is_stored_in_clear(studio):
    sealed = [path.read_bytes() for path in studio.vault.path.rglob("*.sealed")]
    assert len(sealed) == 2 and not any(b"JFIF" in content for content in sealed)


def test_marking_verifying_and_stressing_from_the_command_line(vault, tmp_path):
    save(tmp_path / "été 北京.PNG", photo(3))

    def ownmark(*arguments):
        return programs.run("ownmark", *arguments, cwd=tmp_path, OWNMARK_HOME=vault.path)

    marked = ownmark("mark", "été 北京.PNG", "--to", "Société 株式会社")
    assert "marked/Société 株式会社/été 北京.PNG, PSNR" in marked.stdout, marked.stderr
    found = ownmark("verify", ".", "--json")
    assert [line["verdict"] for line in programs.json_lines(found.stdout)] == ["match", "no-match"]
    table = ownmark("stress", "marked/Société 株式会社/été 北京.PNG").stdout
    assert "rotate 45" in table and "Traced after 28 of 28 edits" in table
    assert "not one of our copies" in ownmark("stress", "été 北京.PNG").stderr


def test_a_spawned_worker_that_imports_the_scheme_prints_nothing():
    script = "import ownmark, ownmark.schemes.ring.reading; ownmark.Vault"
    done = programs.run(sys.executable, "-W", "error", "-c", script)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_copy_that_read_back_is_traced_however_faint_its_pilot(vault, tmp_path, monkeypatch):
    make = Pattern.__init__

    def without_pilot(pattern, *given):
        make(pattern, *given)
        pattern._signs[pattern.template.pilot_chips] = 0

    monkeypatch.setattr(Pattern, "__init__", without_pilot)
    source = pictures.save(tmp_path / "in.png", pictures.photo(3))
    (copy,) = vault.mark(source, "acme", out=tmp_path / "out.png")
    assert named(vault.verify(copy.output)) == ["acme"]
