"""The pictures of the web page and of twin glyphs in docs/pictures."""

import os
import shutil
import sys

import numpy as np
from harness import ROOT, WORK, fresh_vault
from PIL import Image
from playwright.sync_api import sync_playwright

from ownmark.datasets import captures
from ownmark.datasets.synthetic import minutes
from ownmark.media.fonts import installed
from ownmark.media.fonts.outlines import portrait
from ownmark.media.pdf.rendering import pages_of
from ownmark.schemes.font import deformation

sys.path.insert(0, str(ROOT / "tests"))
import programs

PICTURES = ROOT / "docs" / "pictures"


def twins():
    """Rows: the 0 twin, the 1 twin, and both with the movement times five."""
    columns = []
    for text, font in (("Rage", None), ("\u5bc6\u4ef6", "Noto Serif CJK SC")):
        face = installed.for_text(set(text), font)
        for zero, one in deformation.twins([face.outline(face.glyph_of(each)) for each in text]):
            move, centre = 2 * (one.points - zero.points), (zero.centre[0], 0.33)
            far = zero.at(zero.points - move), one.at(one.points + move)
            a, b, c, d = (portrait(each, centre, 170, 190)[..., None] for each in (zero, one, *far))
            both = (1 - c * (0.9, 0.55, 0.1)) * (1 - d * (0.05, 0.5, 0.95))
            cut = np.s_[:] if font else np.s_[:, 28:-28]
            columns.append(np.vstack([(1 - a).repeat(3, 2), (1 - b).repeat(3, 2), both])[cut])
    Image.fromarray((255 * np.hstack(columns)).astype(np.uint8)).save(PICTURES / "twins.png")


def page():
    vault = fresh_vault("page")
    (source := WORK / "page" / "board-minutes.txt").write_text(minutes(4, 14))
    readers = [f"reader-{number:03d}" for number in range(1, 201)]
    os.chdir(vault.path)
    vault.mark(source.name, readers, out="out/{to}.pdf")
    with pages_of((vault.path / "out/reader-117.pdf").read_bytes(), "copy") as pages:
        paragraph = pages.picture(0, captures.DPI)[0][740:1130, 250:1500]
    Image.fromarray(captures.photo(paragraph, np.random.default_rng(3))).save(
        leak := WORK / "leak.jpg"
    )
    with programs.serving(vault.path) as served, sync_playwright() as driver:
        flags = [f"--{each}" for each in programs.QUIET_BROWSER]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        tab = browser.new_page(viewport={"width": 1200, "height": 1170})
        tab.goto(f"{served.url}/ownmark/#token={served.token}")
        tab.locator("#verify input[type=file]").set_input_files(leak)
        tab.frame_locator("iframe").locator(".glyphs").wait_for(timeout=90_000)
        tab.wait_for_timeout(500)
        tab.screenshot(path=PICTURES / "page.png")


twins()
page()
