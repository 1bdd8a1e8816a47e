"""PDFs and fonts of every kind, made here, and ways to look at them."""

import io
import subprocess
import textwrap
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
import pikepdf
import pypdfium2
from fontTools import agl, subset
from fontTools.fontBuilder import FontBuilder
from fontTools.misc import eexec
from fontTools.misc.psCharStrings import T1CharString
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib import TTFont
from fontTools.ttLib.sfnt import SFNTReader, SFNTWriter
from pikepdf import Array, Dictionary, Name
from PIL import Image

from ownmark.datasets.synthetic import minutes
from ownmark.media.fonts import cff, installed
from ownmark.media.pdf import typesetting

DEJAVU = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSerif.ttf")
ASCII = range(32, 127)
LINES = textwrap.wrap(minutes(7, 2), 66)
GLYPHS = sum(len(line.replace(" ", "")) for line in LINES)


def typeset(path, text, font=None):
    path.write_bytes(typesetting.typeset(text.encode(), path.name, font))
    return path


def drawn(path, page=0, dpi=120, password=None):
    with pypdfium2.PdfDocument(Path(path).read_bytes(), password) as document:
        return np.array(document[page].render(dpi / 72).to_pil().convert("L"))


def by_poppler(path, page=0, dpi=120):
    pages = ["-f", str(page + 1), "-l", str(page + 1)]
    return np.asarray(Image.open(io.BytesIO(_run("pdftoppm", "-gray", "-r", dpi, *pages, path))))


def pdftotext(path):
    return _run("pdftotext", "-layout", path, "-") + _run("pdftotext", path, "-")


def letters(path):
    with pypdfium2.PdfDocument(Path(path).read_bytes()) as document:
        return "".join("".join(page.get_textpage().get_text_range().split()) for page in document)


def _run(program, *arguments):
    command = [program, "-upw", "openpassword", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, check=True)
    return done.stdout


def shown(lines=LINES, encode=str.encode):
    strings = b"".join(b"<%s> '\n" % encode(line).hex().encode() for line in lines)
    return b"BT /F 12 Tf 16 TL 50 380 Td\n" + strings + b"ET\n"


def document(font, content=None):
    """`font` makes the dictionary of /F in a PDF."""
    pdf = pikepdf.new()
    page = pdf.add_blank_page(page_size=(540, 420))
    page.Resources = Dictionary(Font=Dictionary(F=pdf.make_indirect(font(pdf))))
    page.Contents = pdf.make_stream(shown() if content is None else content)
    return pdf


def form(pdf, content, resources=None, **entries):
    own = {} if resources is None else {"Resources": resources}
    kind = {"Type": Name.XObject, "Subtype": Name.Form, "BBox": [0, 0, 540, 420]}
    return pdf.make_stream(content, **kind, **own, **entries)


def simple(pdf, subtype, key, program, widths, **entries):
    descriptor = Dictionary(Type=Name.FontDescriptor, FontName=Name.Test, Flags=32)
    descriptor[key] = program
    return Dictionary(
        Type=Name.Font,
        Subtype=Name(subtype),
        BaseFont=Name.Test,
        FirstChar=32,
        LastChar=126,
        Widths=widths,
        FontDescriptor=descriptor,
        **entries,
    )


@cache
def dejavu():
    font = TTFont(DEJAVU)
    cutter = subset.Subsetter(subset.Options(layout_features=[], drop_tables=["FFTM", "MATH"]))
    cutter.populate(unicodes=ASCII)
    cutter.subset(font)
    return saved(font)


def saved(font):
    file = io.BytesIO()
    font.save(file)
    return file.getvalue()


def with_table(content, tag, table):
    """None removes it."""
    reader, file = SFNTReader(io.BytesIO(content)), io.BytesIO()
    tables = {each: reader[each] for each in reader.tables} | {tag: table}
    tables = {each: data for each, data in tables.items() if data is not None}
    writer = SFNTWriter(file, len(tables), reader.sfntVersion)
    for each, data in tables.items():
        writer[each] = data
    writer.close()
    return file.getvalue()


def truetype(pdf, content=None):
    font = TTFont(io.BytesIO(dejavu()))
    widths = [round(font["hmtx"][font.getBestCmap()[c]][0] / 2.048) for c in ASCII]
    program = pdf.make_stream(content or dejavu())
    return simple(pdf, "/TrueType", "/FontFile2", program, widths, Encoding=Name.WinAnsiEncoding)


def times():
    face = installed.standard("Times-Roman")
    return {agl.UV2AGL[c]: face.outline(face.glyph_of(chr(c))) for c in ASCII}


def type1c(pdf):
    program = pdf.make_stream(cff.named(times(), "Test"), Subtype=Name.Type1C)
    widths = [round(1000 * each.advance) for each in times().values()]
    return simple(pdf, "/Type1", "/FontFile3", program, widths, Encoding=Name.WinAnsiEncoding)


def type1(pdf):
    """Its own encoding is all that says which glyph a code is."""
    glyphs = {".notdef": times()["space"], **times()}
    private = b"dup /Private 3 dict dup begin /RD {string currentfile exch readstring pop} def "
    private += b"/ND {def} def 2 index /CharStrings %d dict dup begin\n" % len(glyphs)
    for name, outline in glyphs.items():
        code = eexec.encrypt(b"salt" + _type1_charstring(outline), 4330)[0]
        private += b"/%s %d RD %s ND\n" % (name.encode(), len(code), code)
    private += b"end end put put dup /FontName get exch definefont pop mark currentfile closefile\n"
    clear = "%!PS-AdobeFont-1.0: Test\n9 dict begin /FontName /Test def /FontType 1 def "
    clear += "/FontMatrix [0.001 0 0 0.001 0 0] def /FontBBox {0 -250 1000 900} def\n"
    clear += "/Encoding 256 array 0 1 255 {1 index exch /.notdef put} for\n"
    clear += "".join(f"dup {c} /{agl.UV2AGL[c]} put\n" for c in ASCII)
    clear += "readonly def currentdict end\ncurrentfile eexec\n"
    hidden = eexec.encrypt(b"salt" + private, 55665)[0]
    lengths = {"Length1": len(clear), "Length2": len(hidden), "Length3": 0}
    program = pdf.make_stream(clear.encode() + hidden, **lengths)
    widths = [round(1000 * each.advance) for each in times().values()]
    return simple(pdf, "/Type1", "/FontFile", program, widths)


def _type1_charstring(outline):
    program, at = [0, round(1000 * outline.advance), "hsbw"], np.zeros(2, int)
    for contour in outline.contours():
        points, tags = np.rint(1000 * outline.points[contour]).astype(int), outline.tags[contour]
        pending = []
        for step, (point, tag) in enumerate(zip([*points, points[0]], [*tags, 1], strict=True)):
            pending, at = pending + (point - at).tolist(), point
            if tag == 1:
                verb = "rmoveto" if step == 0 else "rlineto" if len(pending) == 2 else "rrcurveto"
                program, pending = [*program, *pending, verb], []
        program.append("closepath")
    charstring = T1CharString(program=[*program, "endchar"])
    charstring.compile()
    return charstring.bytecode


def not_embedded(name, **entries):
    return lambda _: Dictionary(Type=Name.Font, Subtype=Name.Type1, BaseFont=Name(name), **entries)


def type3(pdf):
    box = pdf.make_stream(b"500 0 0 0 400 600 d1 50 0 350 600 re f")
    return Dictionary(
        Type=Name.Font,
        Subtype=Name.Type3,
        FontBBox=[0, 0, 500, 600],
        FontMatrix=[0.001, 0, 0, 0.001, 0, 0],
        CharProcs=Dictionary(box=box),
        Encoding=Dictionary(Differences=[33, *[Name.box] * 94]),
        FirstChar=32,
        LastChar=126,
        Widths=[500] * 95,
    )


SQUARES = 300


@cache
def squares(hints=b""):
    """Made-up full-width characters of level and upright strokes, on SimSun's coarse grid."""
    random, names = np.random.default_rng(0), [f"g{number}" for number in range(SQUARES + 1)]
    glyphs = {}
    for name in names:
        pen = TTGlyphPen(None)
        for axis in (0, 0, 0, 1, 1, 1):
            start, end, place = random.integers((18, 150, 18), (100, 238, 226))
            box = np.array([(start, place), (start, place + 13), (end, place + 13), (end, place)])
            corners = [
                tuple(each) for each in ((box[::-1, ::-1] if axis else box) - (0, 30)).tolist()
            ]
            pen.moveTo(corners[0])
            for corner in corners[1:]:
                pen.lineTo(corner)
            pen.closePath()
        glyphs[name] = pen.glyph()
        glyphs[name].program.fromBytecode(hints)
    builder = FontBuilder(256)
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap({0x4E00 + number: name for number, name in enumerate(names)})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics({name: (256, glyphs[name].xMin) for name in names})
    builder.setupHorizontalHeader()
    builder.font["maxp"].maxStackElements = builder.font["maxp"].maxSizeOfInstructions = 64
    return saved(builder.font)


def composite(pdf, encoding="/Identity-H", program=None, **entries):
    descriptor = Dictionary(Type=Name.FontDescriptor, FontName=Name.Squares, Flags=4)
    if program is not False:
        descriptor.FontFile2 = pdf.make_stream(program or squares())
    inner = Dictionary(
        Type=Name.Font,
        Subtype=Name.CIDFontType2,
        BaseFont=Name.Squares,
        CIDSystemInfo=Dictionary(Registry="Adobe", Ordering="Identity", Supplement=0),
        FontDescriptor=descriptor,
        **{"CIDToGIDMap": Name.Identity, **entries},
    )
    return Dictionary(
        Type=Name.Font,
        Subtype=Name.Type0,
        BaseFont=Name.Squares,
        Encoding=Name(encoding) if isinstance(encoding, str) else encoding,
        DescendantFonts=Array([inner]),
    )


def square_lines(code=lambda number: number.to_bytes(2), most=SQUARES):
    rows = np.random.default_rng(1).integers(1, most, (10, 24)).tolist()
    return [b"".join(map(code, row)) for row in rows]
