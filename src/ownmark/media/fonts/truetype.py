"""A TrueType program with other outlines. Glyph numbers and character maps stay as they were."""

import io
import struct
from collections.abc import Mapping

import numpy as np
from fontTools.ttLib import newTable
from fontTools.ttLib.sfnt import SFNTReader, SFNTWriter
from fontTools.ttLib.tables._g_l_y_f import Glyph, GlyphCoordinates
from fontTools.ttLib.tables.ttProgram import Program

from ownmark.media.fonts.outlines import ON_CURVE, Face, Outline

_LEAST_UNITS = 1000  # a coarser grid, such as SimSun's 256, would round the deformation away


def rewrite(face: Face, outlines: Mapping[int, Outline], name: str) -> bytes:
    """Other glyphs become blank. Hints go, since they would pull both twins onto one grid."""
    source = SFNTReader(io.BytesIO(face.content), fontNumber=0)
    factor = -(-_LEAST_UNITS // face.units)
    units = face.units * factor
    glyphs, metrics = [b""] * face.count, np.zeros((face.count, 2), ">i2")
    boxes, points, contours = [(0, 0, 0, 0)], 0, 0
    for number, outline in outlines.items():
        metrics[number, 0] = round(outline.advance * units)
        if not outline.blank:
            glyphs[number], box = _compiled(outline, units)
            metrics[number, 1] = box[0]  # or renderers shift it back to the old bearing
            boxes.append(box)
            points, contours = max(points, len(outline.tags)), max(contours, len(outline.ends))

    head, hhea = bytearray(source["head"][:54]), bytearray(source["hhea"][:36])
    struct.pack_into(">H", head, 18, units)
    struct.pack_into(">4h", head, 36, *np.min(boxes, 0)[:2], *np.max(boxes, 0)[2:])
    struct.pack_into(">h", head, 50, 1)
    struct.pack_into(">3h", hhea, 4, *(factor * v for v in struct.unpack_from(">3h", hhea, 4)))
    struct.pack_into(">H", hhea, 10, max(int(metrics[:, 0].max()), 0))
    struct.pack_into(">H", hhea, 34, face.count)
    tables = {tag: source[tag] for tag in ("cmap", "post") if tag in source} | {
        "head": bytes(head),
        "hhea": bytes(hhea),
        "maxp": struct.pack(">I6H16x", 0x10000, face.count, points, contours, 0, 0, 2),
        "hmtx": metrics.tobytes(),
        "loca": np.cumsum([0, *map(len, glyphs)]).astype(">u4").tobytes(),
        "glyf": b"".join(glyphs) or bytes(4),
        "name": _names(name),
    }
    file = io.BytesIO()
    writer = SFNTWriter(file, len(tables), "\0\1\0\0")
    for tag in sorted(tables):
        writer[tag] = tables[tag]
    writer.close()
    return file.getvalue()


def _compiled(outline: Outline, units: int) -> tuple[bytes, tuple[int, int, int, int]]:
    points = np.rint(outline.points * units).astype(int)
    glyph = Glyph()
    glyph.numberOfContours, glyph.endPtsOfContours = len(outline.ends), outline.ends.tolist()
    glyph.coordinates = GlyphCoordinates(points.tolist())
    glyph.flags, glyph.program = bytearray(outline.tags & ON_CURVE), Program()
    glyph.program.fromBytecode(b"")
    (glyph.xMin, glyph.yMin), (glyph.xMax, glyph.yMax) = points.min(0), points.max(0)
    content = glyph.compile(None, recalcBBoxes=False)
    return content + bytes(len(content) % 2), (glyph.xMin, glyph.yMin, glyph.xMax, glyph.yMax)


def _names(name: str) -> bytes:
    """Some viewers and printers take two programs of one name for the same font."""
    table = newTable("name")
    table.names = []
    for field in (1, 3, 4, 6):
        table.setName(name, field, 3, 1, 0x409)
    return bytes(table.compile(None))
