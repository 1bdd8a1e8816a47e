"""A font's twins as PDF objects: the same codes and widths, over other outlines."""

import hashlib
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fontTools.ttLib.sfnt import SFNTReader
from pdfminer.fontmetrics import FONT_METRICS
from pikepdf import Array, Dictionary, Name, Pdf, Stream

from ownmark.errors import DataError, cause
from ownmark.media.fonts import cff, installed, truetype
from ownmark.media.fonts.outlines import Face, Outline
from ownmark.media.pdf.codes import PROGRAM_KEYS, CompositeFont, Font, glyph_named
from ownmark.media.pdf.opening import Node, entry

Deform = Callable[[Sequence[Outline]], Sequence[tuple[Outline, Outline]]]

_MOST_STRETCH = 1.12
_NONSYMBOLIC = 32


class UnmarkableError(Exception):
    """Says why a font is left alone."""


@dataclass(frozen=True)
class _Plan:
    """What to draw, and how to write it."""

    outlines: Mapping[Node, Outline]
    write: Callable[[Mapping[Node, Outline], str], bytes]
    subtype: str | None  # of a FontFile3. None for TrueType
    changes: Mapping[str, Node]  # to the font's dictionary
    descriptor: Mapping[str, Node]


def twins_of(
    pdf: Pdf, used: Mapping[Font, Sequence[bytes]], deform: Deform
) -> dict[Font, list[Node]]:
    """Both dictionaries for each of these fonts, which have one program or none, and its codes."""
    try:
        plan = _plan(used)
        pairs = deform(list(plan.outlines.values()))
        twins: dict[Font, list[Node]] = {font: [] for font in used}
        for side in (0, 1):
            drawn = {key: pair[side] for key, pair in zip(plan.outlines, pairs, strict=True)}
            name = _tagged(next(iter(used)).name, drawn.values())
            content = plan.write(drawn, name)
            kind = {"/Subtype": Name(plan.subtype)} if plan.subtype else {"/Length1": len(content)}
            program = pdf.make_stream(content, kind)
            for font in used:
                twins[font].append(_clone(pdf, font, plan, program, name))
    except UnmarkableError:
        raise
    except Exception as error:  # fontTools raises every kind of exception on a damaged table
        raise UnmarkableError(f"its program cannot be rewritten ({cause(error)})") from error
    return twins


def _plan(used: Mapping[Font, Sequence[bytes]]) -> _Plan:
    font = next(iter(used))
    if problem := next((each.problem for each in used if each.problem), None):
        raise UnmarkableError(problem)
    if font.source.get("/Subtype") == "/Type3":
        raise UnmarkableError("it is a Type 3 font")
    if font.program is None:
        return _substitute(font, used[font])
    content = font.program.read_bytes()
    try:
        face = Face(content, font.name)
    except DataError as error:
        raise UnmarkableError("its program is damaged") from error
    if face.forbids_embedding:
        raise UnmarkableError("its licence forbids embedding")

    if face.truetype:
        numbers = {0}.union(*(_glyph_numbers(each, used[each], face) for each in used))
        outlines = {n: face.outline(n) for n in sorted(numbers) if n < face.count}
        if face.needs_hints([n for n, outline in outlines.items() if not outline.blank]):
            raise UnmarkableError("its hint code places its strokes")
        return _Plan(outlines, partial(truetype.rewrite, face), None, {}, {})
    if content.startswith(b"OTTO"):  # bare, so that FreeType counts in CIDs
        face = Face(SFNTReader(io.BytesIO(content))["CFF "], font.name)
    if isinstance(font, CompositeFont):
        numbers_of = {font.cid(code): code for code in used[font]}
        system = entry(font.inner, "/CIDSystemInfo")
        registry, ordering = (str(system.get(key, "")) for key in ("/Registry", "/Ordering"))
        ros = registry or "Adobe", ordering or "Identity", int(system.get("/Supplement", 0))
        outlines = {cid: face.outline(cid) for cid in sorted({0, *numbers_of})}
        return _Plan(outlines, partial(cff.cid_keyed, ros=ros), "/CIDFontType0C", {}, {})
    names = font.glyph_names(face.own_encoding())
    shown = {code[0]: names[code[0]] for code in used[font] if code[0] in names}
    by_name = {name: face.outline(glyph_named(face, name)) for name in (".notdef", *shown.values())}
    return _as_type1(font, by_name, shown)


def _glyph_numbers(font: Font, codes: Sequence[bytes], face: Face) -> Iterable[int]:
    if not isinstance(font, CompositeFont):
        return range(face.count)  # viewers disagree on how a code reaches a glyph
    cids = [font.cid(code) for code in codes]
    if not isinstance(table := font.inner.get("/CIDToGIDMap"), Stream):
        return cids
    numbers = table.read_bytes()
    return [int.from_bytes(numbers[2 * cid : 2 * cid + 2]) for cid in cids]


def _substitute(font: Font, codes: Sequence[bytes]) -> _Plan:
    like = None if isinstance(font, CompositeFont) else font.lookalike
    # Old Chinese PDFs name a simple font in GBK, and show each character as two of its codes.
    paired = "#" in font.name and max(codes)[0] > 127
    if paired or like in (None, "Symbol", "ZapfDingbats"):
        raise UnmarkableError("it is not embedded, and is no plain Latin font")
    face, shown, outlines = installed.standard(like), {}, {}
    for code in codes:
        if (name := font.assumed_names.get(code[0], ".notdef")) == ".notdef":
            continue
        if not (glyph := glyph_named(face, name)) and "space" not in name:
            raise UnmarkableError(f"it is not embedded, and {like} has no {name}")
        shown[code[0]] = name
        outline = face.outline(glyph or glyph_named(face, "space"))
        outlines[name] = _fitted(outline, font.advance(code))
    changes: dict[str, Node] = {}
    if "/Widths" not in font.source:
        widths = [round(1000 * font.advance(bytes([code]))) for code in range(256)]
        changes |= {"/FirstChar": 0, "/LastChar": 255, "/Widths": Array(widths)}
    metrics: Node = FONT_METRICS[like][0]
    usual = {f"/{key}": metrics[key] for key in ("Ascent", "Descent", "CapHeight", "ItalicAngle")}
    usual |= {"/Type": Name.FontDescriptor, "/FontBBox": Array(metrics["FontBBox"]), "/StemV": 80}
    descriptor = usual | dict(font.descriptor.items())
    descriptor["/Flags"] = int(descriptor.get("/Flags", 0)) & ~4 | _NONSYMBOLIC
    plan = _as_type1(font, outlines, shown)
    return replace(plan, changes={**plan.changes, **changes}, descriptor=descriptor)


def _fitted(outline: Outline, width: float) -> Outline:
    """To the width that the layout gave the missing font's glyph."""
    if not (outline.advance and width):
        return outline
    stretch = min(width / outline.advance, _MOST_STRETCH)
    points = outline.points * (stretch, 1) + ((width - stretch * outline.advance) / 2, 0)
    return replace(outline, points=points, advance=width)


def _as_type1(font: Font, outlines: Mapping[str, Outline], names: Mapping[int, str]) -> _Plan:
    """The dictionary's encoding stays as it is, since text extraction reads much into its form."""
    stated = font.glyph_names({})
    codes = {name: code for code, name in names.items() if code not in stated and name != ".notdef"}
    own = {code: name for name, code in codes.items()}
    changes: dict[str, Node] = {"/Subtype": Name.Type1}
    if second := sorted({code for code in names if names[code] in codes} - {*own, *stated}):
        added = (each for code in second for each in (code, Name(f"/{names[code]}")))
        differences = [*font.encoding.get("/Differences", ()), *added]
        changes["/Encoding"] = Dictionary(Differences=differences)
    return _Plan(outlines, partial(cff.named, encoding=own), "/Type1C", changes, {})


def _tagged(name: str, outlines: Iterable[Outline]) -> str:
    """A subset's usual six letters, which differ between twins so that no printer merges them."""
    digest = hashlib.sha256(b"".join(each.points.tobytes() for each in outlines))
    tag = "".join(chr(65 + byte % 26) for byte in digest.digest()[:6])
    return f"{tag}+{re.sub(r'#..|[^A-Za-z0-9,-]', '', name)[:50] or 'Font'}"


def _clone(pdf: Pdf, font: Font, plan: _Plan, program: Stream, name: str) -> Node:
    for key in ("/W", "/Widths"):  # shared, not repeated
        if isinstance(widths := font.inner.get(key), Array) and not widths.is_indirect:
            font.inner[key] = pdf.make_indirect(widths)
    descriptor = dict(plan.descriptor or font.descriptor.items())
    for key in (*PROGRAM_KEYS, "/CIDSet", "/CharSet"):
        descriptor.pop(key, None)
    descriptor["/FontName"] = called = Name(f"/{name}")
    descriptor["/FontFile3" if plan.subtype else "/FontFile2"] = program
    own = {"/BaseFont": called, "/FontDescriptor": pdf.make_indirect(Dictionary(descriptor))}
    inner = pdf.make_indirect(Dictionary({**dict(font.inner.items()), **plan.changes, **own}))
    if not isinstance(font, CompositeFont):
        return inner
    own = {"/BaseFont": called, "/DescendantFonts": Array([inner])}
    return pdf.make_indirect(Dictionary({**dict(font.source.items()), **own}))
