"""A listing takes the very file that was named, and passes over nothing that could hold a copy."""

import base64
import io
import os
import shutil
import subprocess
import tarfile
import zipfile
from email.message import EmailMessage
from pathlib import Path

import numpy as np
import pictures
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nets import named
from PIL import Image

from ownmark.datasets.synthetic import minutes
from ownmark.errors import DataError, OutputError
from ownmark.media.files import make_folders, write_atomically
from ownmark.media.listing import Listing
from ownmark.media.sources import UntestedError, shown
from ownmark.verifiers.findings import exit_status


def encoded(form):
    Image.fromarray(pictures.photo(1, 96, 96)).save(file := io.BytesIO(), form)
    return file.getvalue()


PNG = encoded("PNG")


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return file.getvalue()


def tarred(mode):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        member = tarfile.TarInfo("a.png")
        member.size = len(PNG)
        archive.addfile(member, io.BytesIO(PNG))
    return file.getvalue()


def mailed():
    message = EmailMessage()
    message.add_attachment(PNG, maintype="image", subtype="png")
    return message.as_bytes()


def filled(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def listed(folder, location="", sources=False):
    items = Listing.of([f"{folder}/{location}"], sources).items
    return [each.location.removeprefix(f"{folder}/") for each in items]


@pytest.mark.parametrize(
    ("missing", "other"),
    [
        ("scan [1].jpg", "scan 1.jpg"),
        ("scan [12].jpg", "scan 2.jpg"),
        ("[draft]/a.jpg", "d/a.jpg"),
        ("a.jpg?w=800", "a.jpg_w=800"),
        ("scan [1]*", "scan 1.jpg"),
    ],
)
def test_no_other_file_stands_in_for_a_missing_one(tmp_path, missing, other):
    assert listed(filled(tmp_path, {other: PNG}), missing) == [missing]


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("0?.png", ["01.png", "02.png"]),
        ("0[2-9].png", ["02.png"]),
        ("*.[jJ][pP][gG]", ["a [1].JPG"]),
        ("a [1]*", ["a [1].JPG"]),
        ("2027 [final]/*.png", ["2027 [final]/x.png"]),
        ("2*", ["2027 [final]/x.png", "2027 f/in/y.png"]),
        ("*/in/", ["2027 f/in/y.png"]),
        ("**/y.*", ["2027 f/in/y.png"]),
        ("2027 f/**", ["2027 f/in/y.png"]),
    ],
)
def test_patterns_match_what_a_shell_would_and_folders_keep_their_names(tmp_path, pattern, matches):
    names = ["01.png", "02.png", "a [1].JPG", "2027 [final]/x.png", "2027 f/in/y.png"]
    assert listed(filled(tmp_path, dict.fromkeys(names, PNG)), pattern) == matches


_ODD_NAMES = st.text("a1.[]*?! _\udce9", min_size=1, max_size=5).filter(lambda n: n.strip("."))
_ENDINGS = ["", ".php", ".zip", ".txt", ".xml", ".ovr", ".docx", ".jpg?w=8", "/Thumbs.db"]


@given(_ODD_NAMES, st.sampled_from(_ENDINGS))
def test_a_picture_is_found_under_any_name(tmp_path_factory, stem, ending):
    folder = filled(tmp_path_factory.mktemp("any"), {stem + ending: PNG})
    for location in ("", "*", stem + ending):
        (item,) = Listing.of([f"{folder}/{location}"]).items
        with item.fetched() as file:
            assert file.path.read_bytes() == PNG and file.label == shown(folder / (stem + ending))


def test_pictures_are_found_where_they_are_easily_missed(tmp_path):
    with pytest.warns(UserWarning, match="Duplicate"):
        twice = zipped([("a.png", PNG), ("a.png", b"other")])
    files = {
        ".cache/.a.png": PNG,
        "late.php": b"\n" * 500 + b"%PDF-1.7\n",
        "model/MLmodel": b"",
        "model/leak.png": PNG,
        "offer.docx": zipped([("word/document.xml", b"<w/>"), ("word/media/image1.png", PNG)]),
        "twice.zip": twice,
    }
    assert listed(filled(tmp_path, files)) == [
        *(".cache/.a.png", "late.php", "model", "model/leak.png"),
        *("offer.docx/word/media/image1.png", "twice.zip/a (2).png", "twice.zip/a.png"),
    ]
    assert listed(tmp_path, sources=True)[:3] == ["late.php", "model", "twice.zip/a (2).png"]


CLOSED = {
    "outer.zip": zipped([("inner.zip", zipped([("a.png", PNG)]))]),
    "a.tar": tarred("w"),
    "a.tgz": tarred("w:gz"),
    "download": tarred("w:xz"),
    "a.eml": mailed(),
    "a.html": b'<img src="data:image/jpeg;base64,%s">' % base64.b64encode(encoded("JPEG")),
    "a.warc": b"WARC/1.0\r\n\r\n" + PNG,
    "a.ppm": encoded("PPM"),
    "a.doc": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "a.mp4": b"\0\0\0\x18ftypisom",
    "model.bak": b"\x08\x08\x12\x07pytorch",
}


@pytest.mark.parametrize("name", CLOSED)
def test_what_could_hold_a_copy_is_listed_as_untested_but_is_no_source(tmp_path, name):
    filled(tmp_path, {name: CLOSED[name], "z.png": PNG})
    closed, _ = Listing.of([tmp_path]).items
    with pytest.raises(UntestedError, match=f"{name}.*verify that"), closed.fetched():
        pass
    assert listed(tmp_path, sources=True) == ["z.png"]


def test_ordinary_company_of_pictures_is_left_out(tmp_path):
    font = base64.b64encode(b"wOF2" + np.random.default_rng(0).bytes(200_000))
    files = {
        "a.png": PNG,
        "._a.png": b"\0\5\x16\7\0\2",
        ".DS_Store": b"\0\0\0\1Bud1",
        "Thumbs.db": CLOSED["a.doc"],
        "index.html": b'<img src="data:image/gif;base64,R0lGODlhAQABAAAAACw=">',
        "notes.txt": b"Files start with %PDF- or so.",
        "prices.xlsx": zipped([("xl/workbook.xml", b"<w/>")]),
        "site.css": b"src:url(data:font/woff2;base64,%s)" % font,
    }
    listing = Listing.of([filled(tmp_path, files)])
    assert [each.name for each in listing.items] == [f"{tmp_path}/a.png"]
    assert [Path(each).name for each in listing.left_out] == list(files)[4:]


def test_a_link_that_leads_elsewhere_is_untested_and_a_loop_is_harmless(tmp_path):
    found = filled(tmp_path, {"found/a.png": PNG, "elsewhere/b.png": PNG}) / "found"
    for name, target in {"away": "../elsewhere", "gone.png": "absent", "loop": "."}.items():
        (found / name).symlink_to(target)
    items = Listing.of([found]).items
    assert [Path(each.name).name for each in items if each.untested] == ["away", "gone.png"]
    assert listed(found, "**/*.png")[0] == "a.png" and listed(found, sources=True) == ["a.png"]


@pytest.mark.parametrize("location", [".", "**/*.png", "*/*.png", "shut"])
@pytest.mark.parametrize("mode", [0o000, 0o444])
def test_what_cannot_be_read_is_an_error(tmp_path, monkeypatch, location, mode):
    filled(tmp_path, {"open/a.png": PNG, "shut/b.png": PNG})
    (tmp_path / "shut").chmod(mode)
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root reads every folder
    try:
        items = Listing.of([location]).items
    finally:
        os.seteuid(user)
        (tmp_path / "shut").chmod(0o700)
    assert "shut" in items[-1].fault and "Permission denied" in items[-1].fault


def test_a_member_that_cannot_be_looked_at_is_an_error(tmp_path):
    content = bytearray(zipped([("get.php", PNG)]))
    content[content.rindex(b"PK\1\2") + 8] |= 1
    files = {"locked.zip": content, "packed.zip": zipped([("get.php", PNG)], zipfile.ZIP_BZIP2)}
    locked, packed = Listing.of([filled(tmp_path, files)]).items
    assert "is encrypted" in locked.fault and "Unpack the zip first" in packed.fault


def test_a_zip_of_many_members_that_would_fill_the_disk_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        for number in range(20):
            archive.writestr(f"{number}.png", b"")
            archive.getinfo(f"{number}.png").file_size = 200 << 20
    (item,) = Listing.of([tmp_path / "bomb.zip"]).items
    with pytest.raises(DataError, match="4,000 MiB, past the limit"), item.fetched():
        pass


def test_folders_deeper_than_python_recurses_are_listed_and_written(tmp_path):
    deep = "d/" * 1200
    try:
        make_folders(tmp_path / "in" / deep)
        write_atomically(tmp_path / "in" / deep / "e" / "a.png", PNG, replace=False)
        assert listed(tmp_path / "in") == listed(tmp_path / "in", "**/*.png") == [f"{deep}e/a.png"]
    finally:
        subprocess.run(["rm", "-r", tmp_path / "in"], check=True)  # shutil would recurse


def test_a_batch_with_something_untested_is_not_cleared(studio, tmp_path):
    pictures.save(tmp_path / "unrelated.png", pictures.photo(9))
    leak = Path(studio.copies["acme"].output).read_bytes()
    filled(tmp_path, {"outer.zip": zipped([("inner.zip", zipped([("a.png", leak)]))])})
    closed, unrelated = studio.vault.verify_each(tmp_path, jobs=1)
    assert "zip in a zip" in closed.reason and unrelated.verdict == "no-match"
    assert exit_status([closed.verdict, unrelated.verdict]) == 3


def test_names_that_are_not_utf_8_are_marked_and_verified_with_the_rest(vault, tmp_path):
    sources = pictures.archive(tmp_path / "in", 3)
    pictures.save_scene(sources / "scene.tif", pictures.bands())
    filled(sources, {"scene.imd": b"END;\n", "\udce9t\udce9/m\udce9mo.txt": minutes(3, 5).encode()})
    for old, new in {"01.png": "caf\udce9.png", "02.png": "caf\udce8.png"}.items():
        (sources / old).rename(sources / new)
    for suffix in (".tif", ".imd"):
        (sources / f"scene{suffix}").rename(sources / f"sc\udce8ne{suffix}")
    options = {"out": tmp_path / "out/{file}", "jobs": 1}
    made = ["00.png", "caf%E8.png", "caf%E9.png", "sc%E8ne.tif", "%E9t%E9/m%E9mo.pdf"]
    copies = vault.mark(sources, "acme", **options, csv=tmp_path / "made.csv")
    assert [each.output for each in copies] == [f"{tmp_path}/out/{name}" for name in made]
    assert (tmp_path / "out/sc%E8ne.imd").exists()
    assert all(each.kept for each in vault.mark(sources, "acme", **options))

    (found := tmp_path / "trouv\udce9").mkdir()
    for copy in copies[2:]:
        shutil.copy(copy.output, found / f"\udce9{Path(copy.output).suffix}")
    findings = list(vault.verify_each(found, jobs=1, csv=tmp_path / "found.csv"))
    assert [named(each) for each in findings] == [["acme"]] * 3
    (alone,) = vault.mark(sources / "sc\udce8ne.tif", "bolt", out=tmp_path / "{file}")
    assert alone.source == f"{sources}/sc%E8ne.tif" and (tmp_path / "sc%E8ne.imd").exists()
    with pytest.raises(OutputError, match=r"trouv%E9.* is not a UTF-8 name"):
        vault.mark(sources, "cog", out=found / "{file}")
