"""A picture's copy is never a source by accident, and one that is on purpose is recorded."""

import shutil

import layouts
import pdfs
import pictures
import pytest
from nets import named
from pictures import photo, save

from ownmark import IncompleteError, Vault, audit
from ownmark.datasets import edits
from ownmark.datasets.synthetic import minutes
from ownmark.errors import RefusedError

HOLDERS = {
    "a crop": lambda marked: marked[150:470, 130:450],
    "turned": lambda marked: edits.rotate(marked, 20),
    "stretched": lambda marked: edits.affine(marked, [[1.2, 0.1], [0, 0.9]]),
    "in a layout": lambda marked: layouts.layout((marked, 30, 30)),
    "shrunk in a layout": lambda marked: layouts.layout((edits.resize(marked, 0.7), 1300, 800)),
}


@pytest.fixture
def vault(studio, tmp_path):
    return Vault.open(shutil.copytree(studio.vault.path, tmp_path / "vault"))


@pytest.mark.parametrize("holder", ["itself", *HOLDERS])
def test_a_source_that_holds_a_copy_is_refused_even_by_force(studio, vault, tmp_path, holder):
    source = studio.copies["acme"].output
    if holder in HOLDERS:
        source = save(tmp_path / "source.jpg", HOLDERS[holder](studio.pixels()), quality=92)
    with pytest.raises(RefusedError, match=r"already marked.*acme.*--from-copy"):
        vault.mark(source, "zed", out=tmp_path / "zed.png", force=True)
    assert not (tmp_path / "zed.png").exists() and not vault.list(to="zed")


def test_a_batch_refuses_those_alone(studio, vault, tmp_path):
    (folder := tmp_path / "in").mkdir()
    save(folder / "clean.png", photo(4))
    save(folder / "layout.jpg", HOLDERS["in a layout"](studio.pixels()), quality=92)
    text = pdfs.typeset(tmp_path / "text.pdf", minutes(1, 4))
    layouts.brochure(folder / "brochure.pdf", studio.pixels("cog"), base=text)
    with pytest.raises(IncompleteError) as caught:
        vault.mark(folder, "zed", out=tmp_path / "out/{file}", jobs=1)
    brochure, layout = (each.reason for each in caught.value.failures)
    assert "issued to cog" in brochure and "issued to acme" in layout
    assert [each.output[-9:] for each in caught.value.copies] == ["clean.png"]


def test_a_picture_of_a_marked_page_is_refused_and_of_its_source_is_not(board, tmp_path):
    vault = Vault.open(shutil.copytree(board.vault.path, tmp_path / "vault"))
    with pytest.raises(RefusedError, match="issued to bob"):
        vault.mark(save(tmp_path / "bob.png", board.page("bob")), "zed", out=tmp_path / "z.png")
    clean = save(tmp_path / "clean.png", pdfs.drawn(board.source, 0, 120))
    assert vault.mark(clean, "zed", out=tmp_path / "z.png")[0].recipient == "zed"


def test_a_copy_of_a_copy_gives_the_earlier_as_via(studio, vault, tmp_path):
    acme = studio.copies["acme"]
    (zed,) = vault.mark(acme.output, "zed", out=tmp_path / "zed.png", from_copy=True)
    (yan,) = vault.mark(zed.output, "yan", out=tmp_path / "yan.png", from_copy=True)
    (match,) = vault.verify(edits.rotate(pictures.shown(yan.output), 3)).matches
    assert match.copy == yan.copy and [each.recipient for each in match.via] == ["zed", "acme"]
    finding = vault.verify(acme.output)
    assert named(finding) == ["acme"] and "Copies for zed and yan were made" in finding.headline
    assert "Copies for zed and yan" in audit(finding.save(tmp_path / "case.zip").path).summary
    assert vault.verify(studio.copies["cog"].output).matches[0].derived == ()
    with pytest.raises(RefusedError, match="already marked"):
        vault.mark(acme.output, "xi", out=tmp_path / "xi.png")


def test_every_copy_in_a_layout_is_recorded(studio, vault, tmp_path):
    both = layouts.layout((studio.pixels("acme"), 30, 30), (studio.pixels("cog"), 1100, 650))
    source = save(tmp_path / "both.png", both, compress_level=1)
    (zed,) = vault.mark(source, "zed", out=tmp_path / "zed.png", from_copy=True)
    leak = pictures.shown(zed.output)
    for suspect in (zed.output, edits.jpeg(leak[30:542, 30:542], 90)):
        finding = vault.verify(suspect)
        (match,) = finding.matches
        assert match.recipient == "zed" and finding.log10_p == match.log10_p
        assert {each.recipient for each in match.via} == {"acme", "cog"}
