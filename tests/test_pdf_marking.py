"""The user's own PDF is rewritten in place, whatever its fonts and its streams."""

import io
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pdfs
import pikepdf
import pytest
from pdfs import GLYPHS, LINES, composite, document, form, shown, square_lines
from pikepdf import Array, Dictionary, Name
from PIL import Image

from ownmark import IncompleteError
from ownmark.datasets import edits
from ownmark.errors import DataError, PasswordError, RefusedError, UsageError
from ownmark.media.pdf import master, opening
from ownmark.schemes.font import preparing

REAL = Path(__file__).resolve().parents[2] / "shared/data/documents/pdf"
WITHOUT_TEXT = {"scanned-book-page.pdf", "japanese-vertical-not-embedded.pdf"}


@pytest.fixture
def mark(vault, tmp_path):
    def marked(pdf, **options):
        pdf.save(tmp_path / "source.pdf")
        return vault.mark(tmp_path / "source.pdf", "ann", out=tmp_path / "copy.pdf", **options)[0]

    return marked


def named(finding):
    return [match.recipient for match in finding.matches]


def change(copy, draw=pdfs.drawn):
    """The most that a neighbourhood's brightness differs from the source's."""
    source, marked = (draw(each, dpi=200).astype(np.float32) for each in (copy.source, copy.output))
    return np.abs(cv2.blur(source - marked, (15, 15))).max()


def assert_faithful(vault, copy):
    assert sorted(pdfs.letters(copy.output)) == sorted(pdfs.letters(copy.source))
    assert 0 < change(copy) < 20
    finding = vault.verify(pdfs.drawn(copy.output))
    assert named(finding) == ["ann"] and finding.scores["nc"] > 0.9
    assert finding.scores["glyphs"] > 0.9 * copy.quality["glyphs"]


def one_byte_codes():
    def font(pdf):
        cmap = b"""/CIDInit /ProcSet findresource begin 12 dict begin begincmap
            /CMapName /Mine def 1 begincodespacerange <00> <ff> endcodespacerange
            1 begincidrange <21> <ff> 1 endcidrange endcmap end end"""
        return composite(pdf, pdf.make_stream(cmap, Type=Name.CMap, CMapName=Name.Mine))

    return document(font, shown(square_lines(lambda n: bytes([n + 32]), 220), bytes))


def predefined_cmap():
    def font(pdf):
        table = pdf.make_stream((np.arange(9000) % pdfs.SQUARES).astype(">u2").tobytes())
        made = composite(pdf, "/GBK-EUC-H", CIDToGIDMap=table)
        made.DescendantFonts[0].CIDSystemInfo.Ordering = "GB1"
        return made

    lines = square_lines(lambda n: bytes([0xB0 + n // 90, 0xA1 + n % 90]))
    return document(font, shown(lines, bytes))


def vertical():
    columns = (b"<%s> Tj -18 0 Td\n" % line.hex().encode() for line in square_lines())
    content = b"BT /F 12 Tf 400 380 Td\n" + b"".join(columns) + b"ET"
    return document(partial(composite, encoding="/Identity-V"), content)


FONTS = {
    "TrueType": lambda: document(pdfs.truetype),
    "CFF": lambda: document(pdfs.type1c),
    "Type 1": lambda: document(pdfs.type1),
    "CID TrueType on a coarse grid": lambda: document(composite, shown(square_lines(), bytes)),
    "an embedded CMap": one_byte_codes,
    "a predefined CMap": predefined_cmap,
    "vertical writing": vertical,
}


@pytest.mark.parametrize("kind", FONTS)
def test_each_kind_of_font_is_marked_and_reads_and_looks_the_same(vault, mark, kind):
    copy = mark(FONTS[kind]())
    assert copy.quality["glyphs"] in (GLYPHS, 240) and copy.pages == [1] and not copy.notes
    assert_faithful(vault, copy)


@pytest.mark.parametrize("kind", FONTS)
def test_poppler_agrees(mark, kind, poppler):
    copy = mark(FONTS[kind]())
    assert pdfs.pdftotext(copy.output) == pdfs.pdftotext(copy.source)
    assert 0 < change(copy, pdfs.by_poppler) < 20


def split_streams():
    pdf = document(pdfs.truetype)
    parts = [b"BT /F 12", b"Tf 16 TL 50 380 Td"]
    for line in LINES:
        parts += [b"T* [(%s) -20" % line[:9].encode(), b"(%s)]" % line[9:].encode(), b"TJ"]
    pdf.pages[0].Contents = Array(map(pdf.make_stream, [*parts, b"ET"]))
    return pdf


def every_operator():
    first, second, third, *rest = (b"(%s)" % line.encode() for line in LINES)
    content = b"q 0.9 0 0 0.9 10 20 cm BT /F 1 Tf 12 0 0 12 50 380 Tm 0 -1.4 TD 0.02 Tc 0.1 Tw "
    content += b"%s Tj 0.3 0.01 %s \" 92 Tz 0.2 Ts %s ' ET " % (first, second, third)
    content += b"q BT /F 9 Tf 50 20 Td (restored) Tj ET Q BI /W 1 /H 1 /BPC 8 /CS /G ID / EI "
    content += b"BT 12 0 0 12 50 320 Tm /Absent gs /Absent Do " + b" ".join(
        b"T* [-90 %s] TJ" % s for s in rest
    )
    return document(pdfs.truetype, content + b" ET Q Q")


def nested_forms():
    pdf = document(pdfs.truetype, b"q 1 0 0 1 5 -9 cm /Outer Do Q")
    resources = pdf.pages[0].Resources
    inner = form(pdf, shown(), Dictionary(Font=resources.Font), Matrix=[0.95, 0, 0, 0.95, 9, 0])
    resources.XObject = Dictionary(Outer=form(pdf, b"/Inner Do"), Inner=inner)
    return pdf


def turned_and_cropped():
    pdf = document(pdfs.truetype, b"0 1 -1 0 440 0 cm " + shown())
    page = pdf.pages[0]
    page.MediaBox, page.CropBox, page.Rotate = [0, 0, 500, 600], [20, 30, 400, 560], 90
    return pdf


def coloured():
    return document(pdfs.truetype, b"1 0.95 0.7 rg 0 0 540 420 re f 0.7 0 0.1 rg " + shown())


@pytest.mark.parametrize(
    "make", [split_streams, every_operator, nested_forms, turned_and_cropped, coloured]
)
def test_text_is_followed_wherever_the_streams_put_it(vault, mark, make):
    copy = mark(make())
    assert copy.quality["glyphs"] >= GLYPHS
    assert_faithful(vault, copy)


def test_a_form_that_is_drawn_twice_counts_its_bits_once(vault, mark):
    pdf = document(pdfs.truetype, b"/Text Do 1 0 0 1 0 -190 cm /Text Do")
    pdf.pages[0].Resources.XObject = Dictionary(Text=form(pdf, shown()))
    copy = mark(pdf)
    finding = vault.verify(copy.output)
    assert copy.quality["glyphs"] == GLYPHS and named(finding) == ["ann"]
    assert finding.scores["glyphs"] <= GLYPHS and finding.log10_p > -GLYPHS * 0.302


@pytest.mark.parametrize("tag", ["post", "cmap", "name", "OS/2"])
@pytest.mark.parametrize("table", [None, b"\xff" * 40], ids=["absent", "junk"])
def test_a_subset_with_a_bad_table_is_marked_or_left_alone(tmp_path, tag, table):
    pdf = document(pdfs.type1c, shown() + b"1 0 0 1 0 -190 cm " + shown().replace(b"/F", b"/G"))
    pdf.pages[0].Resources.Font.G = pdfs.truetype(pdf, pdfs.with_table(pdfs.dejavu(), tag, table))
    pdf.save(file := io.BytesIO())
    marks = preparing.record.unpacked(
        preparing.Marks, preparing.prepare(file.getvalue(), "x", None)[-1]
    )
    assert marks.share == 1 or "Test is left alone" in marks.notes[0]
    assert len(marks.slots) >= (GLYPHS if tag == "cmap" else 2 * GLYPHS)


def restricted(pdf):
    font = pdfs.TTFont(io.BytesIO(pdfs.dejavu()))
    font["OS/2"].fsType = 2
    return pdfs.truetype(pdf, pdfs.saved(font))


# Along y, shift the first stroke's four points by 200 pixels.
STROKE_PLACING = b"\x00" + b"".join(b"\xb0%c\xb8\x32\x00\x38" % point for point in range(4))


@pytest.mark.parametrize(
    ("font", "why"),
    [
        (pdfs.type3, "Type 3"),
        (partial(composite, program=False), "not embedded"),
        (partial(composite, program=b"junk"), "damaged"),
        (lambda pdf: composite(pdf, program=pdfs.squares(STROKE_PLACING)), "hint code"),
        (restricted, "licence"),
        (pdfs.not_embedded("/Symbol"), "not embedded"),
    ],
    ids=["Type 3", "Chinese", "damaged", "hints", "restricted", "Symbol"],
)
def test_a_font_that_cannot_be_marked_is_left_alone_and_reported(vault, mark, font, why):
    codes = b"".join(square_lines()[:1]) if why in ("damaged", "hint code") else b"abcdefghijkl"
    pdf = document(
        pdfs.truetype, shown() + b"BT /G 12 Tf 50 60 Td <%s> Tj ET" % codes.hex().encode()
    )
    pdf.pages[0].Resources.Font.G = font(pdf)
    copy = mark(pdf)
    (note,) = copy.notes
    assert "left alone" in note and why in note and 0.9 < copy.pages[0] < 1
    assert (pdfs.drawn(copy.source)[550:] == pdfs.drawn(copy.output)[550:]).all()
    assert named(vault.verify(copy.output)) == ["ann"]


@pytest.mark.parametrize("name", ["Helvetica", "Times-BoldItalic", "Courier"])
def test_a_latin_font_that_is_not_embedded_gets_a_substitute(vault, mark, name):
    copy = mark(document(pdfs.not_embedded(f"/{name}")))
    assert copy.notes == [f"{name} is not embedded, so copies show {name} in its place."]
    assert_faithful(vault, copy)


def test_all_else_in_the_file_is_kept_and_nothing_names_the_recipient(vault, tmp_path):
    pdf = document(pdfs.truetype, b"/P <</MCID 0>> BDC " + shown() + b"EMC 9 0 0 9 0 0 cm /I Do")
    page, jpeg = pdf.pages[0], io.BytesIO()
    Image.new("L", (8, 8), 99).save(jpeg, "JPEG")
    size = {"Width": 8, "Height": 8, "BitsPerComponent": 8, "ColorSpace": Name.DeviceGray}
    picture = pdf.make_stream(jpeg.getvalue(), Subtype=Name.Image, Filter=Name.DCTDecode, **size)
    page.Resources.XObject = Dictionary(I=picture)
    field = pdf.make_indirect(Dictionary(Subtype=Name.Widget, FT=Name.Tx, T="who", V="me"))
    link = Dictionary(Subtype=Name.Link, Rect=[0, 0, 9, 9], A=Dictionary(URI="mailto:a@b.test"))
    page.Annots = [field, link]
    pdf.Root.AcroForm = Dictionary(Fields=[field], DR=Dictionary(Font=page.Resources.Font))
    pdf.Root.StructTreeRoot = Dictionary(K=Dictionary(S=Name.P, Pg=page.obj, K=0))
    with pdf.open_outline() as outline:
        outline.root.append(pikepdf.OutlineItem("Start", 0))
    pdf.save(tmp_path / "source.pdf")

    (copy,) = vault.mark(tmp_path / "source.pdf", "Wilhelmina", out=tmp_path / "copy.pdf")
    with pikepdf.open(copy.output) as kept:
        page = kept.pages[0]
        assert page.Resources.XObject.I.read_raw_bytes() == jpeg.getvalue()
        assert page.Annots[0].V == "me" and page.Annots[1].A.URI == "mailto:a@b.test"
        assert kept.Root.AcroForm.DR.Font.F.FontDescriptor.FontFile2.read_bytes() == pdfs.dejavu()
        assert (
            kept.Root.StructTreeRoot.K.Pg == page.obj and b"/MCID 0" in page.Contents.read_bytes()
        )
        assert kept.open_outline().root[0].title == "Start"
        kept.save(plain := io.BytesIO(), qdf=True)
    for secret in ("Wilhelmina", copy.copy, "ownmark"):
        assert secret.lower().encode() not in plain.getvalue().lower()


def test_the_replaced_font_is_not_carried_along(mark):
    with pikepdf.open(mark(document(pdfs.truetype)).output) as copy:
        streams = [each.read_bytes() for each in copy.objects if isinstance(each, pikepdf.Stream)]
    assert len(streams) == 3 and pdfs.dejavu() not in streams


@pytest.mark.parametrize("revision", [4, 6])
def test_an_encrypted_file_needs_its_password_and_stays_encrypted(vault, tmp_path, revision):
    source, out = tmp_path / "source.pdf", tmp_path / "{to}.pdf"
    allowed = pikepdf.Permissions(extract=False)
    lock = pikepdf.Encryption(user="s3cret", owner="boss", R=revision, allow=allowed)
    document(pdfs.truetype).save(source, encryption=lock)
    with pytest.raises(PasswordError, match="--password"):
        vault.mark(source, "ann", out=out)
    with pytest.raises(PasswordError, match="wrong password"):
        vault.mark(source, "ann", out=out, password="guess")
    vault.mark(source, "ann", out=out, password="s3cret")
    (copy,) = vault.mark(source, "bob", out=out, password="boss")

    with pytest.raises(pikepdf.PasswordError):
        pikepdf.open(copy.output)
    with pikepdf.open(copy.output, password="s3cret") as opened:
        assert not opened.allow.extract and revision == opened.encryption.R
    assert named(vault.verify(copy.output, password="s3cret")) == ["bob"]
    finding = vault.verify(edits.jpeg(pdfs.drawn(copy.output, password="s3cret"), 80))
    assert named(finding) == ["bob"] and Path(finding.owner_report).exists()
    assert not any(b"s3cret" in p.read_bytes() for p in vault.path.rglob("*") if p.is_file())


def signed():
    pdf = document(pdfs.truetype)
    signature = Dictionary(Type=Name.Sig, ByteRange=[0, 1, 2, 3], Contents="x")
    pdf.Root.AcroForm = Dictionary(Fields=[pdf.make_indirect(Dictionary(FT=Name.Sig, V=signature))])
    return pdf


def forms_within_forms(depth, calls):
    pdf = document(pdfs.truetype, b"/X Do")
    inner = form(pdf, shown(), Dictionary(Font=pdf.pages[0].Resources.Font))
    for _ in range(depth):
        inner = form(pdf, b"/X Do " * calls, Dictionary(XObject=Dictionary(X=inner)))
    pdf.pages[0].Resources.XObject = Dictionary(X=inner)
    return pdf


def draws_itself():
    pdf = document(pdfs.truetype, b"/X Do")
    pdf.pages[0].Resources.XObject = Dictionary(X=form(pdf, b"/X Do"))
    return pdf


def many_pages():
    pdf = document(pdfs.truetype)
    for _ in range(opening.MAX_PAGES):
        pdf.add_blank_page()
    return pdf


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: document(pdfs.truetype, b"0 0 99 99 re f"), "If it is a scan"),
        (lambda: document(pdfs.truetype, b"3 Tr " + shown()), "If it is a scan"),
        (lambda: document(pdfs.truetype, shown() + b"0.5 g 0 0 540 420 re f"), "0 glyphs"),
        (lambda: document(pdfs.truetype, shown(LINES[:1])), "a mark needs 80"),
        (lambda: document(pdfs.type3), "it is a Type 3 font"),
        (signed, "is signed"),
        (partial(forms_within_forms, 40, 1), "limit of 32 deep"),
        (partial(forms_within_forms, 12, 10), "limit of 128 MiB"),
        (draws_itself, "limit of 32 deep"),
        (many_pages, "1 to 5,000"),
    ],
    ids=["scan", "ocr", "covered", "short", "type3", "signed", "deep", "wide", "circular", "long"],
)
def test_what_cannot_be_marked_is_refused_with_the_cause(mark, tmp_path, make, cause):
    with pytest.raises(DataError, match=cause):
        mark(make())
    assert not (tmp_path / "copy.pdf").exists()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("cut.pdf", lambda whole: whole[: len(whole) * 9 // 10], "is damaged"),
        ("empty.pdf", lambda _: b"", "is damaged"),
        ("junk.PDF", lambda _: b"%PDF-1.7\n" + bytes(range(256)), "is damaged"),
        ("board.docx", lambda _: b"PK\3\4", "Export it to PDF"),
        ("slides.PPT", lambda _: b"\xd0\xcf\x11\xe0", "Export it to PDF"),
        ("renamed.pdf", lambda _: b"PK\3\4", "Export it to PDF"),
        ("old.txt", lambda _: "caf\xe9 ".encode("latin-1") * 99, "not UTF-8"),
        ("wide.txt", lambda _: "minutes".encode("utf-16-le"), "not UTF-8"),
        ("empty.txt", lambda _: b"\n", "is empty"),
        ("arabic.txt", lambda _: "\u0645\u0631\u062d".encode(), "word processor"),
    ],
)
def test_a_bad_file_gets_a_clear_error(vault, tmp_path, name, damage, cause):
    document(pdfs.truetype).save(file := io.BytesIO())
    (tmp_path / name).write_bytes(damage(file.getvalue()))
    with pytest.raises(DataError, match=cause):
        vault.mark(tmp_path / name, "ann", out=tmp_path / "copy.pdf")


def test_twins_that_look_wrong_are_never_handed_over(monkeypatch):
    document(pdfs.truetype).save(file := io.BytesIO())

    def shifted(outlines):
        return [(each, each.at(each.points + 0.06)) for each in outlines]

    with pytest.raises(DataError, match="twins would not look like it"):
        preparing.prepare(file.getvalue(), "memo", None, shifted)
    monkeypatch.setitem(master._AROUND, master.IN_STRING, (">]TJ", " 1 Tc [<"))
    with pytest.raises(RefusedError, match="would look different"):
        preparing.prepare(file.getvalue(), "memo", None)


def test_a_copy_that_does_not_read_back_is_refused(mark, tmp_path, monkeypatch):
    write = master.Press.write

    def one_bit_off(press, bits, file):
        write(press, bits ^ (np.arange(len(bits)) == 5), file)

    monkeypatch.setattr(master.Press, "write", one_bit_off)
    with pytest.raises(IncompleteError, match="does not read back"):
        mark(document(pdfs.truetype))
    assert not (tmp_path / "copy.pdf").exists()


def test_a_text_is_typeset_in_the_font_asked_for_however_it_was_saved(vault, tmp_path):
    text = "\n".join(LINES)
    (tmp_path / "plain.txt").write_text(text)
    (tmp_path / "saved.TXT").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    mark = partial(vault.mark, to="ann", name="memo", out=tmp_path / "{file}", force=True)
    (plain,), (saved,) = mark(tmp_path / "plain.txt"), mark(tmp_path / "saved.TXT")
    assert plain.copy == saved.copy and pdfs.letters(saved.output) == "".join(text.split())
    assert Path(saved.output).name == "saved.pdf"

    for font in (pdfs.DEJAVU, "DejaVu Serif Bold"):
        (copy,) = mark(tmp_path / "plain.txt", font=font)
        with pikepdf.open(copy.output) as pdf:
            assert "DejaVuSerif" in str(pdf.pages[0].Resources.Font.F.BaseFont)
        assert [match.copy for match in vault.verify(copy.output).matches] == [copy.copy]
    with pytest.raises(UsageError, match="neither a font file"):
        mark(tmp_path / "plain.txt", font="No Such Face")
    with pytest.raises(UsageError, match=r"for a \.txt"):
        mark(copy.output, font=pdfs.DEJAVU, out=tmp_path / "again.pdf")
    (tmp_path / "plain.txt").write_text(text + "\u6c49")
    with pytest.raises(DataError, match=r"no glyph for .*U\+6C49"):
        mark(tmp_path / "plain.txt", font=pdfs.DEJAVU)


@pytest.mark.parametrize("name", sorted(path.name for path in REAL.glob("*.pdf")) or ["any"])
def test_real_pdfs_keep_their_text_and_are_traced(vault, tmp_path, shared_data, poppler, name):
    mark = partial(vault.mark, REAL / name, ["ann", "bob"], password="openpassword")
    if name in WITHOUT_TEXT:
        with pytest.raises(DataError, match="too little markable text"):
            mark(out=tmp_path / "{to}.pdf")
        return
    _, copy = mark(out=tmp_path / "{to}.pdf")
    assert pdfs.pdftotext(copy.output) == pdfs.pdftotext(copy.source)
    assert copy.quality["marked"] > 0.99
    assert Path(copy.output).stat().st_size < 3 * (REAL / name).stat().st_size
    assert named(vault.verify(edits.jpeg(pdfs.by_poppler(copy.output), 75))) == ["bob"]
    assert not vault.verify(pdfs.by_poppler(copy.source)).matches
