"""A copy of a PDF holds no unmarked version of its pages, and keeps what else is attached."""

import base64
import gzip
import io
import json
import tarfile
import tracemalloc
import zipfile
from email.message import EmailMessage

import bombs
import numpy as np
import pdfs
import pictures
import pikepdf
import pytest
from nets import named
from pikepdf import Array, Dictionary, Name
from PIL import Image, ImageDraw, ImageOps
from unpacking import unpacked

from ownmark.datasets.synthetic import minutes
from ownmark.media.pdf import cleaning, originals, typesetting
from ownmark.media.pdf.originals import Original

TEXT = minutes(1, 14)
SOURCE = typesetting.typeset(TEXT.encode(), "minutes.txt", None)
OTHER = typesetting.typeset(" ".join(TEXT.split()[::-1]).encode(), "other.txt", None)


def saved(pdf, **options):
    pdf.save(file := io.BytesIO(), **options)
    return file.getvalue()


def encoded(picture, form):
    picture.save(file := io.BytesIO(), form)
    return file.getvalue()


def page_picture(content, form, dpi=100):
    with pdfs.pypdfium2.PdfDocument(content) as document:
        return encoded(document[0].render(dpi / 72).to_pil().convert("RGB"), form)


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:xz") as archive:
        for name, body in (("other.pdf", OTHER), ("minutes.pdf", content)):
            member = tarfile.TarInfo(name)
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    return file.getvalue()


def mailed(content):
    message = EmailMessage()
    message.set_content("The minutes are attached.")
    message.add_attachment(content, "application", "pdf", filename="minutes.pdf")
    return bytes(message)


def attached(host, content):
    pdf = pikepdf.open(io.BytesIO(host))
    pdf.attachments["file"] = pikepdf.AttachedFileSpec(pdf, content, filename="file")
    return pdf


def first_page():
    pdf = pikepdf.open(io.BytesIO(SOURCE))
    del pdf.pages[1:]
    return saved(pdf)


def as_word():
    runs = "".join(f"<w:r><w:t>{word} </w:t></w:r>" for word in TEXT.split())
    return zipped("word/document.xml", f"<w:document>{runs}</w:document>")


def page(dpi=120):
    return Image.open(io.BytesIO(page_picture(SOURCE, "BMP", dpi))).convert("L")


def on_a_desk():
    desk = Image.fromarray(pictures.photo(3)).resize((1600, 1400))
    sheet = page(90).point(lambda level: 60 + 0.6 * level).convert("RGBA").rotate(20, expand=True)
    desk.paste(sheet, (200, 50), sheet)
    return encoded(desk, "JPEG")


def white_on_nothing():
    ink = ImageOps.invert(page())
    return encoded(Image.merge("LA", [Image.new("L", ink.size, 255), ink]), "PNG")


def logo():
    picture = Image.new("RGB", (900, 400), "white")
    ImageDraw.Draw(picture).ellipse((30, 80, 270, 320), "navy")
    ImageDraw.Draw(picture).text((300, 160), "Acme Holdings", "navy", font_size=80)
    return encoded(picture, "PNG")


NOISE = np.random.default_rng(0).bytes(9000)
ORIGINALS = {
    "tilted": lambda: encoded(page().rotate(1, Image.BICUBIC, fillcolor=255), "JPEG"),
    "trimmed": lambda: encoded(page().crop(ImageOps.invert(page()).getbbox()), "PNG"),
    "turned": lambda: encoded(page(60).rotate(90, expand=True), "PNG"),
    "on a desk": on_a_desk,
    "white on nothing": white_on_nothing,
    "16 bits": lambda: encoded(Image.fromarray(np.uint16(page()) * 200 + 900), "PNG"),
    "PostScript": lambda: b"%!PS-Adobe-3.0\nnewpath 1 2 moveto 3 4 lineto fill showpage",
    "SVG": lambda: b'<?xml version="1.0"?><svg xmlns="x"><path d="M 1 2 L 3 4"/></svg>',
    "words and their places": lambda: json.dumps(
        [{"word": word, "left": left} for left, word in enumerate(TEXT.split())]
    ).encode(),
    "any other PDF": lambda: OTHER,
    "a picture of any text": lambda: page_picture(OTHER, "PNG"),
    "itself": lambda: SOURCE,
    "one page": first_page,
    "set anew": lambda: typesetting.typeset(TEXT.encode(), "minutes.txt", str(pdfs.DEJAVU)),
    "text": TEXT.encode,
    "UTF-16": lambda: TEXT.encode("utf-16"),
    "Word": as_word,
    "zip in zip": lambda: zipped("inner.zip", zipped("minutes.pdf", SOURCE)),
    "gzip": lambda: gzip.compress(SOURCE),
    "tar": lambda: tarred(SOURCE),
    "e-mail": lambda: mailed(SOURCE),
    "after a header": lambda: bytes(2000) + SOURCE,
    "in another PDF": lambda: saved(attached(OTHER, SOURCE)),
    "picture": lambda: page_picture(SOURCE, "JPEG"),
    "scan": lambda: page_picture(SOURCE, "PDF", 150),
    "encrypted": lambda: saved(
        pikepdf.open(io.BytesIO(SOURCE)), encryption=pikepdf.Encryption("a", "b")
    ),
}
UNSEARCHABLE = {
    "JPEG 2000": lambda: encoded(page(50), "JPEG2000"),
    "pixels as numbers": lambda: b"P2 99 99 255\n" + b"255 0 17\n" * 3267,
    "unknown format": lambda: NOISE,
    "unknown format in a zip": lambda: zipped("pages.bin", NOISE),
    "unknown format in XML": lambda: b"<a>%s</a>" % base64.urlsafe_b64encode(NOISE),
}
HARMLESS = {
    "logo": logo,
    "icon": lambda: encoded(page().resize((48, 64)), "PNG"),
    "JSON": lambda: json.dumps({"readings": list(range(900))}, indent=1).encode(),
    "prose": lambda: "Grüße aus Köln, wo es heute regnet. ".encode("cp1252") * 40,
    "printer settings": lambda: zipped("xl/printerSettings1.bin", NOISE[:99] + bytes(4000)),
    "table": lambda: b"item,price\n" + b"paper,12\n" * 500,
    "invoice": lambda: f"<invoice><note>{TEXT[:150]}</note><sum>12</sum></invoice>".encode(),
    "workbook": lambda: zipped("xl/sheet1.xml", "<c>12</c>" * 500),
    "photo": lambda: encoded(Image.fromarray(pictures.photo(3)), "JPEG"),
    "bytes": lambda: bytes(range(256)) * 40,
    "empty": bytes,
}


def cleaned(pdf):
    content = saved(pdf)
    with pikepdf.open(io.BytesIO(content)) as copy:
        notes = cleaning.clean(copy, Original(content, "minutes.pdf", None))
        return pikepdf.open(io.BytesIO(saved(copy))), notes


@pytest.mark.parametrize("kind", ORIGINALS)
def test_an_attachment_that_could_be_the_document_is_dropped(kind):
    copy, notes = cleaned(attached(SOURCE, ORIGINALS[kind]()))
    assert not copy.attachments and len(notes) == 1 and "The attachment file is" in notes[0]
    assert "could show the document" in notes[0]


@pytest.mark.parametrize("kind", UNSEARCHABLE)
def test_an_attachment_that_cannot_be_searched_is_dropped(kind):
    copy, notes = cleaned(attached(SOURCE, UNSEARCHABLE[kind]()))
    assert not copy.attachments and len(notes) == 1 and "cannot be searched" in notes[0]


def test_a_pdf_inside_an_attached_pdf_is_never_unpacked():
    inner = attached(OTHER, b"")
    inner.attachments["file"].obj.EF = {"/F": bombs.spaces(inner, 600)}
    outer = attached(SOURCE, saved(inner, compress_streams=False))
    tracemalloc.start()
    try:
        copy, notes = cleaned(outer)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert not copy.attachments and len(notes) == 1 and peak < 100 << 20


@pytest.mark.parametrize("kind", HARMLESS)
def test_an_attachment_that_cannot_hold_a_page_stays(kind):
    copy, notes = cleaned(attached(SOURCE, content := HARMLESS[kind]()))
    assert copy.attachments["file"].get_file().read_bytes() == content and not notes


@pytest.mark.parametrize("sizes", [[3 << 20], [600 << 10, 600 << 10]])
def test_all_that_an_attachment_unpacks_counts_towards_the_limit(sizes, monkeypatch):
    monkeypatch.setattr(originals, "MAX_UNPACKED_BYTES", 1 << 20)
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for number, size in enumerate(sizes):
            archive.writestr(f"{number}.csv", b"1,2\n" * (size // 4))
    copy, (note,) = cleaned(attached(SOURCE, file.getvalue()))
    assert not copy.attachments and "cannot be searched" in note


def spec(pdf):
    return pikepdf.AttachedFileSpec(pdf, SOURCE, filename="minutes.pdf").obj


def annotation(pdf):
    place = {"Type": Name.Annot, "Rect": [0, 0, 9, 9]}
    clip = pdf.make_indirect(Dictionary(Subtype=Name.FileAttachment, FS=spec(pdf), **place))
    popup = Dictionary(Subtype=Name.Popup, Parent=clip, **place)
    pdf.pages[0].Annots = [clip, popup, Dictionary(Subtype=Name.Text, Contents="kept", **place)]


def private(pdf):
    editor = Dictionary(Private=Dictionary(Data=pdf.make_stream(SOURCE)))
    pdf.pages[0].PieceInfo = Dictionary(Illustrator=editor, Stamp=Dictionary(Private="kept"))


def unused_form(pdf):
    resources = pdf.pages[0].Resources
    resources.XObject = Dictionary(Old=pdf.copy_foreign(OPENED.pages[0].as_form_xobject()))


def deleted_page(pdf):
    pdf.pages.append(OPENED.pages[0])
    pdf.Root.OpenAction = Array([pdf.pages[-1].obj, Name.Fit])
    del pdf.pages[-1]


OPENED = pikepdf.open(io.BytesIO(SOURCE))
PREVIEW = page_picture(SOURCE, "JPEG", 30)
LINES = base64.encodebytes(PREVIEW).replace(b"\n", b"&#xA;")
XMP = (
    b"<x:xmpmeta><dc:rights>kept</dc:rights><xmp:PageInfo><a:b>%s</a:b></xmp:PageInfo></x:xmpmeta>"
)
DRAWING = OPENED.pages[0].Contents.read_bytes()


def picture(pdf):
    size = dict(zip(("Width", "Height"), Image.open(io.BytesIO(PREVIEW)).size, strict=True))
    form = {"ColorSpace": Name.DeviceRGB, "BitsPerComponent": 8, "Filter": Name.DCTDecode}
    return pdf.make_stream(PREVIEW, Subtype=Name.Image, **size, **form)


PLACES = {
    "annotation": annotation,
    "associated file": lambda pdf: setattr(pdf.pages[0], "AF", Array([spec(pdf)])),
    "PieceInfo": private,
    "trailer": lambda pdf: setattr(pdf.trailer, "AdditionalStreams", [pdf.make_stream(as_word())]),
    "private key": lambda pdf: setattr(pdf.Root, "Backup", pdf.make_stream(SOURCE)),
    "string": lambda pdf: setattr(pdf.docinfo, "Backup", base64.b64encode(SOURCE)),
    "thumbnail": lambda pdf: setattr(pdf.pages[0], "Thumb", picture(pdf)),
    "XMP": lambda pdf: setattr(pdf.pages[0], "Metadata", pdf.make_stream(XMP % LINES)),
    "unused form": unused_form,
    "unused picture": lambda pdf: setattr(
        pdf.pages[0].Resources, "XObject", Dictionary(Old=picture(pdf))
    ),
    "deleted page": deleted_page,
}


@pytest.mark.parametrize("place", PLACES)
def test_the_document_is_dropped_wherever_it_lies(place, tmp_path):
    def traces(pdf):
        pdf.save(tmp_path / "file.pdf", fix_metadata_version=False)
        content = unpacked(tmp_path / "file.pdf")
        found = sum(each in content for each in (SOURCE, PREVIEW, b"<w:document>"))
        return found + content.count(DRAWING) - 1, b"kept" in content

    PLACES[place](pdf := pikepdf.open(io.BytesIO(SOURCE)))
    count, harmless = traces(pdf)
    copy, notes = cleaned(pdf)
    assert count and traces(copy) == (0, harmless) and len(notes) == 1
    assert None not in list(copy.pages[0].get("/Annots", ())) and not copy.check_pdf_syntax()


def test_real_documents_lose_nothing(shared_data):
    for path in sorted((shared_data / "documents" / "pdf").glob("*.pdf")):
        with pikepdf.open(path, password="openpassword" * ("password" in path.name)) as pdf:
            assert not cleaning.clean(pdf, Original(path.read_bytes(), path.name, "openpassword"))


def test_copies_of_one_sealed_master_are_clean_and_say_so(vault, tmp_path):
    pdf = attached(SOURCE, SOURCE)
    pdf.attachments["prices.csv"] = pikepdf.AttachedFileSpec(pdf, b"paper,12")
    private(pdf)
    pdf.save(source := tmp_path / "minutes.pdf", encryption=pikepdf.Encryption("owner", "user"))
    for reader in ("ann", "bob"):
        (made,) = vault.mark(source, reader, password="user", out=tmp_path / "{to}.pdf")
        assert SOURCE not in unpacked(made.output, "user")
        with pikepdf.open(made.output, password="user") as copy:
            assert list(copy.attachments) == ["prices.csv"]
        assert all(each in " ".join(made.notes) for each in ("attachment file", "Illustrator"))
    assert named(vault.verify(made.output, password="user")) == ["bob"]


def test_an_earlier_revision_is_dropped_and_named(vault, tmp_path):
    first = saved(attached(SOURCE, SOURCE), object_stream_mode=pikepdf.ObjectStreamMode.disable)
    with pikepdf.open(io.BytesIO(first)) as pdf:
        root, pages, size = pdf.Root.objgen[0], pdf.Root.Pages.objgen[0], int(pdf.trailer.Size)
    update = b"%d 0 obj <</Type /Catalog /Pages %d 0 R>> endobj\n" % (root, pages)
    table = b"xref\n%d 1\n%010d 00000 n \n" % (root, len(first))
    table += b"trailer <</Root %d 0 R /Size %d /Prev %s>>\n" % (root, size, first.split()[-2])
    table += b"startxref\n%d\n%%%%EOF\n" % len(first + update)
    (source := tmp_path / "minutes.pdf").write_bytes(first + update + table)
    (made,) = vault.mark(source, "ann", out=tmp_path / "ann.pdf")
    assert SOURCE in unpacked(source) and SOURCE not in unpacked(made.output)
    assert "earlier revisions" in " ".join(made.notes)
