"""Plain text, set as an A4 PDF in one font."""

import io
import re
import unicodedata
from collections.abc import Iterator, Mapping

from pikepdf import Array, Dictionary, Name, Pdf

from ownmark.errors import DataError
from ownmark.media.fonts import cff, installed
from ownmark.media.fonts.outlines import Outline
from ownmark.media.pdf.opening import MAX_PAGES, Node

MAX_BYTES = 16 << 20

SIZE, _LEADING, _MARGIN = 12, 18, 68
_WIDTH, _HEIGHT = 595, 842
_LINES = (_HEIGHT - 2 * _MARGIN) // _LEADING
_WIDE = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_OPENING = "\u201c\u2018\uff08\u300a\u300c\u300e\u3010"
_CLOSING = "\uff0c\u3002\u3001\uff1b\uff1a\uff01\uff1f\u201d\u2019\uff09\u300b\u300d\u300f\u3011"
_UNBROKEN = re.compile(f"[{_OPENING}]*(?:[{_WIDE}]|[^ {_WIDE}]+)[{_CLOSING}]* *| +")
_SHAPED = re.compile("[\u0590-\u08ff\u0900-\u0fff\u1000-\u109f\u1780-\u17ff]")


def typeset(content: bytes, name: str, font: str | None) -> bytes:
    """The same text and font give the same file."""
    text = _text(content, name)
    if not text:
        raise DataError(f"{name} is empty.")
    characters = sorted(set(text) - {"\n", "\f"} | {" "})
    face = installed.for_text(set(characters), font)
    outlines = {each: face.outline(face.glyph_of(each)) for each in characters}
    codes = {ord(each): f"{cid:04x}" for cid, each in enumerate(characters, 1)}
    file = io.BytesIO()
    with Pdf.new() as pdf:
        resources = Dictionary(Font=Dictionary(F=_font(pdf, face.name, outlines)))
        for lines in _pages(text, outlines, name):
            page = pdf.add_blank_page(page_size=(_WIDTH, _HEIGHT))
            start = f"BT /F {SIZE} Tf {_LEADING} TL {_MARGIN} {_HEIGHT - _MARGIN} Td\n"
            shown = "".join(f"<{line.translate(codes)}> '\n" for line in lines)
            page.Resources, page.Contents = resources, pdf.make_stream(f"{start}{shown}ET".encode())
        pdf.save(file, deterministic_id=True)
    return file.getvalue()


def _text(content: bytes, name: str) -> str:
    if len(content) > MAX_BYTES:
        raise DataError(f"{name} is past the limit of {MAX_BYTES >> 20} MiB for a text.")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise DataError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise DataError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    if found := _SHAPED.search(text):
        raise DataError(
            f"{name} holds {found[0]}, of a script whose letters join or run right to left. "
            "Set it in a word processor, and mark the exported PDF."
        )
    unseen = {c for c in set(text) - set("\n\f\t") if unicodedata.category(c) in ("Cc", "Cf")}
    plain = dict.fromkeys(map(ord, unseen)) | {0xA0: " ", 0x2028: "\n", 0x2029: "\n"}
    return unicodedata.normalize("NFC", text.translate(plain)).expandtabs(4).rstrip()


def _pages(text: str, outlines: Mapping[str, Outline], name: str) -> list[list[str]]:
    widths = {each: outline.advance * SIZE for each, outline in outlines.items()}
    pages = []
    for part in text.split("\f"):
        lines = [line for paragraph in part.split("\n") for line in _wrapped(paragraph, widths)]
        pages += [lines[start : start + _LINES] for start in range(0, len(lines), _LINES)]
        if len(pages) > MAX_PAGES:
            raise DataError(f"{name} would fill more than the limit of {MAX_PAGES:,} pages.")
    return pages


def _wrapped(paragraph: str, widths: Mapping[str, float]) -> Iterator[str]:
    room, line, used = _WIDTH - 2 * _MARGIN, "", 0.0
    for word in _UNBROKEN.findall(paragraph):
        too_long = sum(map(widths.__getitem__, word.rstrip())) > room
        for piece in word if too_long else [word]:
            if line and used + sum(map(widths.__getitem__, piece.rstrip())) > room:
                yield line.rstrip()
                line, used = "", 0
            line, used = line + piece, used + sum(map(widths.__getitem__, piece))
    yield line.rstrip()


def _font(pdf: Pdf, name: str, outlines: Mapping[str, Outline]) -> Node:
    name = "AAAAAA+" + re.sub(r"[^A-Za-z0-9-]", "", name)
    program = cff.cid_keyed(dict(enumerate(outlines.values(), 1)), name, ("Adobe", "Identity", 0))
    descriptor = Dictionary(
        Type=Name.FontDescriptor,
        FontName=Name(f"/{name}"),
        Flags=4,
        FontBBox=[-200, -300, 1200, 1000],
        ItalicAngle=0,
        Ascent=880,
        Descent=-220,
        CapHeight=700,
        StemV=80,
        FontFile3=pdf.make_stream(program, Subtype=Name.CIDFontType0C),
    )
    inner = Dictionary(
        Type=Name.Font,
        Subtype=Name.CIDFontType0,
        BaseFont=descriptor.FontName,
        CIDSystemInfo=Dictionary(Registry="Adobe", Ordering="Identity", Supplement=0),
        FontDescriptor=pdf.make_indirect(descriptor),
        W=[1, Array(round(each.advance * cff.UNITS) for each in outlines.values())],
    )
    outer = Dictionary(
        Type=Name.Font,
        Subtype=Name.Type0,
        BaseFont=descriptor.FontName,
        Encoding=Name("/Identity-H"),
        DescendantFonts=[pdf.make_indirect(inner)],
        ToUnicode=pdf.make_stream(_to_unicode(list(outlines)).encode()),
    )
    return pdf.make_indirect(outer)


def _to_unicode(characters: list[str]) -> str:
    pairs = [f"<{n:04x}> <{c.encode('utf-16-be').hex()}>" for n, c in enumerate(characters, 1)]
    lines = [
        "/CIDInit /ProcSet findresource begin 12 dict begin begincmap",
        "/CIDSystemInfo << /Registry (Adobe) /Ordering (UCS) /Supplement 0 >> def",
        "/CMapName /Adobe-Identity-UCS def /CMapType 2 def",
        "1 begincodespacerange <0000> <ffff> endcodespacerange",
    ]
    for block in (pairs[start : start + 100] for start in range(0, len(pairs), 100)):
        lines += [f"{len(block)} beginbfchar", *block, "endbfchar"]
    return "\n".join([*lines, "endcmap CMapName currentdict /CMap defineresource pop end end"])
