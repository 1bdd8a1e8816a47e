"""A small PDF or picture that unpacks to a great deal is refused, and costs this process little."""

import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import bombs
import numpy as np
import psutil
import pytest

from ownmark import audit
from ownmark.errors import DataError
from ownmark.media import decoding
from ownmark.media.brightness import Grey
from ownmark.media.pdf import limits

MIB = bombs.MIB


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(limits, "MEMORY", 256 * MIB)
    monkeypatch.setattr(decoding, "MEMORY", 256 * MIB)


@contextmanager
def refused(cause):
    """With this error, and before this process has grown by much."""
    status, before = Path("/proc/self/status"), psutil.Process().memory_info().rss
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    with pytest.raises(DataError, match=cause):
        yield
    peak = int(status.read_text().partition("VmHWM:")[2].split()[0]) << 10
    assert peak - before < 200 * MIB


@pytest.mark.parametrize(
    "bomb", [bombs.two_filters, bombs.huge_font, bombs.huge_picture, bombs.countless_lines]
)
def test_a_pdf_bomb_is_neither_verified_nor_marked(board, tmp_path, bomb):
    path = bombs.save_pdf(tmp_path / "bomb.pdf", bomb)
    with refused(r"bomb\.pdf is past the limit"):
        board.vault.verify(path)
    with refused(r"bomb\.pdf is past the limit"):
        board.vault.mark(path, "ann", out=tmp_path / "copy.pdf")
    assert list(tmp_path.iterdir()) == [path]


def spare_font(pdf, page):
    page.Resources.Font.Spare = {"/FontDescriptor": {"/FontFile2": bombs.spaces(pdf, 200)}}


def attachment(pdf, page):
    pdf.attachments["notes.txt"] = b""
    pdf.attachments["notes.txt"].obj.EF = {"/F": bombs.spaces(pdf, 600)}


@pytest.mark.parametrize("bomb", [spare_font, attachment])
def test_marking_refuses_a_bomb_that_no_page_draws(vault, tmp_path, bomb):
    with refused("past the limit"):
        vault.mark(bombs.save_pdf(tmp_path / "bomb.pdf", bomb), out=tmp_path / "copy.pdf")


def test_an_audit_has_the_same_limits(board, tmp_path):
    board.vault.verify(board.copies["ann"].output).save(tmp_path / "case.zip")
    path = bombs.save_pdf(tmp_path / "bomb.pdf", bombs.two_filters)
    with refused(r"bomb\.pdf is past the limit"):
        audit(tmp_path / "case.zip", suspect=path)


def test_a_bomb_in_a_batch_fails_alone(board, tmp_path):
    bombs.save_tiff(tmp_path / "a.tif", 50_000, bombs.deflated(bytes(MIB), 2400))
    (tmp_path / "b.pdf").write_bytes(Path(board.copies["ann"].output).read_bytes())
    bomb, copy = board.vault.verify_each(tmp_path, jobs=1)
    assert bomb.verdict == "error" and "past the limit" in bomb.reason
    assert copy.matches[0].recipient == "ann"


@pytest.mark.parametrize(
    ("name", "save", "cause"),
    [
        (
            "scene.tif",
            lambda path: bombs.save_tiff(path, 50_000, bombs.deflated(bytes(MIB), 2400)),
            "past the limit",
        ),
        (
            "tile.tif",
            lambda path: bombs.save_tiff(path, 300, bombs.deflated(bytes(MIB), 1024), 32_768),
            "is past the limit of .* GiB of memory",
        ),
        ("scene.jp2", lambda path: bombs.save_jpeg2000(path, 24_000), "past the limit of 200"),
        ("wide.png", lambda path: bombs.save_png(path, 40_000, 40_000), "limit"),
        (
            "text.png",
            lambda path: bombs.save_png(path, 300, 300, comment=bombs.deflated(b" " * MIB, 900)),
            "too large",
        ),
    ],
    ids=["scene", "tile", "JPEG 2000", "pixels", "text"],
)
def test_a_picture_bomb_is_neither_verified_nor_marked(studio, tmp_path, name, save, cause):
    path = save(tmp_path / name)
    with refused(f"{name} .*{cause}"):
        studio.vault.verify(path)
    with refused(f"{name} .*{cause}"):
        studio.vault.mark(path, "acme", out=tmp_path / "copy.tif")


def test_a_deep_picture_needs_little_memory_beyond_its_brightness():
    pixels = np.zeros((6000, 6000, 4), np.uint16)
    pixels[:, 3000:, 3] = pixels[3000:, :, :3] = 65535
    tracemalloc.start()
    try:
        values, peak = Grey.of(pixels).values, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    corners = values[::5999, ::5999].ravel()
    assert corners == pytest.approx([255, 0, 255, 255], abs=0.01) and peak < 2.5 * values.nbytes
