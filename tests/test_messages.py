"""Images that carry a message."""

import json
import shutil
from pathlib import Path

import numpy as np
import pictures
import pytest
from nets import named
from pictures import photo, psnr, save, shown
from test_cli import ownmark
from test_photos import text_page

from ownmark import Vault
from ownmark.datasets import edits
from ownmark.errors import DataError, LedgerError, RefusedError, UsageError
from ownmark.schemes.ring.reading import most_readings

READINGS = most_readings((512, 512))


@pytest.fixture(scope="module")
def archive(new_vault, tmp_path_factory):
    """One photo, with a worded copy for acme and for bolt, and a ring copy for acme."""
    vault, folder = new_vault(), tmp_path_factory.mktemp("archive")
    source = save(folder / "source.png", photo(3))
    vault.mark(source, "acme", out=folder / "ring.png")
    vault.mark(
        source, ["acme", "bolt"], scheme="rdwt", message="order 4711", out=folder / "{to}.png"
    )
    return vault, folder


def test_an_unmarked_image_or_a_ring_copy_has_no_message(archive):
    vault, folder = archive
    for suspect in (photo(3), photo(4), np.zeros((300, 300), np.uint8)):
        finding = vault.verify(suspect)
        assert (finding.verdict, finding.message) == ("no-match", None)
    finding = vault.verify(folder / "ring.png")
    assert (named(finding), finding.scheme, finding.message) == (["acme"], "ring", None)


def test_each_copy_names_its_recipient_alone_with_no_hint(archive):
    vault, folder = archive
    for recipient in ("acme", "bolt"):
        finding = vault.verify(folder / f"{recipient}.png")
        assert (named(finding), finding.scheme, finding.message) == (
            [recipient],
            "rdwt",
            "order 4711",
        )
        assert finding.scores["lmp"] > 12 and finding.scores["gamma"] > 0
        assert finding.scores["nc"] > 0.85 and finding.scores["candidates"] == 3 * READINGS
        assert psnr(shown(folder / f"{recipient}.png"), photo(3)) > 38
    assert len({copy.copy for copy in vault.list()}) == 3


def test_a_scheme_narrows_the_test(archive):
    vault, folder = archive
    assert vault.verify(folder / "acme.png", scheme="ring").matches == ()
    assert vault.verify(folder / "acme.png", scheme="rdwt").scores["candidates"] == 2 * READINGS


@pytest.mark.parametrize("edit", [edit for edit in edits.STANDARD if edit != "JPEG 30"])
def test_an_edited_copy_is_traced_and_its_message_exact_or_absent(archive, edit):
    vault, folder = archive
    finding = vault.verify(edits.STANDARD[edit](shown(folder / "bolt.png")))
    mild = edit in ("none", "JPEG 90", "JPEG 75", "noise 5", "rotate 90", "mirror")
    assert named(finding) == ["bolt"]
    assert finding.message in (["order 4711"] if mild else ["order 4711", None])


@pytest.mark.parametrize(
    "message", [None, "x", "twenty bytes exactly", "订单四七一一", " <b>&\"' "]
)
def test_any_message_is_read_with_no_length_given(archive, tmp_path, message):
    vault = Vault.open(shutil.copytree(archive[0].path, tmp_path / "vault"))
    source = save(tmp_path / "s.jpg", photo(5), quality=90)
    vault.mark(source, scheme="rdwt", message=message, out=tmp_path / "c.jpg")
    finding = vault.verify(tmp_path / "c.jpg")
    assert (named(finding), finding.message) == (["public"], message)
    assert "<b>&" not in Path(finding.report).read_text().replace("<b> &", "")


@pytest.mark.parametrize("store", ["empty", "unreachable"])
def test_the_key_alone_gives_the_message_but_accuses_nobody(archive, vault, nobody, store):
    suspect = edits.rotate(shown(archive[1] / "bolt.png"), 90)
    keyed = Vault.open(vault.path, tracking_uri=nobody if store == "unreachable" else None)
    finding = keyed.verify(suspect)
    assert (finding.verdict, finding.message, finding.matches) == ("inconclusive", "order 4711", ())
    assert "Only the ledger" in finding.reason and "Report" not in finding.summary


def test_without_a_ledger_nothing_else_is_cleared(archive, vault, new_vault):
    for keyed, suspect in (
        (vault, "source.png"),
        (vault, "ring.png"),
        (new_vault("ff" * 32), "bolt.png"),
    ):
        with pytest.raises(LedgerError):
            keyed.verify(archive[1] / suspect)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scheme": "rdwt", "message": "twenty-one bytes long"}, "21 bytes"),
        ({"message": "x"}, "ring cannot carry"),
        ({"scheme": "ring", "message": ""}, "ring cannot carry"),
    ],
)
def test_a_bad_message_is_refused_before_anything_is_written(archive, tmp_path, options, cause):
    with pytest.raises(UsageError, match=cause):
        Vault.open(tmp_path / "vault").mark(
            archive[1] / "source.png", out=tmp_path / "c.png", **options
        )
    assert list(tmp_path.iterdir()) == []


AWKWARD = {
    "white": lambda: np.full((400, 400, 3), 255, np.uint8),
    "black": lambda: np.zeros((400, 400), np.uint8),
    "grey": lambda: np.full((401, 403), 128, np.uint8),
    "text": text_page,
    "half saturated": lambda: np.uint8((photo(3) * 2.0).clip(0, 255)),
    "16 bits": lambda: photo(3)[..., 0].astype(np.uint16) * 200,
    "small": lambda: photo(3)[-128:, -128:],
    "tiny": lambda: photo(3)[:9, :9],
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_an_awkward_picture_is_readable_or_refused_with_the_reason(vault, tmp_path, kind):
    source, out = save(tmp_path / "s.png", AWKWARD[kind]()), tmp_path / "c.png"
    try:
        (copy,) = vault.mark(source, scheme="rdwt", message="ours", out=out)
    except (DataError, RefusedError) as error:
        assert kind not in ("half saturated", "16 bits", "grey") and not out.exists()
        assert "least size" in str(error) or "does not read back" in str(error)
    else:
        finding = vault.verify(out)
        assert finding.message == "ours" and named(finding) == ["public"]
        json.dumps([copy.to_dict(), finding.to_dict()], allow_nan=False)


def test_a_scene_carries_a_message_in_any_chip(vault, tmp_path):
    source = pictures.save_scene(tmp_path / "s.tif", pictures.bands(side=1500), blockysize=3)
    (copy,) = vault.mark(source, scheme="rdwt", message="licence 9", out=tmp_path / "c.tif")
    assert (
        vault.verify(pictures.read_scene(copy.output)[:, 501:1301, 333:1133]).message == "licence 9"
    )


def test_the_report_plots_the_fit_and_the_statistic(archive):
    page = Path(archive[0].verify(archive[1] / "acme.png").report).read_text()
    assert "fitted density over the histogram" in page and "against its null distribution" in page
    assert "order 4711" in page


def test_the_command_line_shows_the_message(archive):
    vault, folder = archive
    assert "Message: order 4711" in ownmark(vault, "verify", folder / "acme.png").stdout
    table = ownmark(vault, "stress", folder / "acme.png").stdout.splitlines()
    assert table[0].endswith("message") and table[1].endswith("order 4711")
