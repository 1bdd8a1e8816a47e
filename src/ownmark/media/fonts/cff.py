"""CFF programs, written from outlines."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from fontTools.cffLib import FDArrayIndex, FDSelect, FontDict
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.pointPen import PointToSegmentPen
from fontTools.pens.t2CharStringPen import T2CharStringPen

from ownmark.media.fonts.outlines import BLANK, CUBIC, ON_CURVE, Outline

UNITS = 1000
_NOTDEF = ".notdef"


def named(outlines: Mapping[str, Outline], name: str, encoding: Mapping[int, str] = {}) -> bytes:
    """`encoding` is the program's own. It gives a glyph one code at most."""
    encoded = {glyph: outlines[glyph] for glyph in encoding.values()}  # they must come first
    builder = _builder({_NOTDEF: BLANK, **encoded, **outlines}, name)
    if encoding:
        top = builder.font["CFF "].cff.topDictIndex[0]
        top.Encoding = [encoding.get(code, _NOTDEF) for code in range(256)]
    return bytes(builder.font["CFF "].compile(builder.font))


def cid_keyed(outlines: Mapping[int, Outline], name: str, ros: tuple[str, str, int]) -> bytes:
    by_name = {f"cid{cid:05d}" if cid else _NOTDEF: outlines[cid] for cid in sorted(outlines)}
    builder = _builder({_NOTDEF: BLANK, **by_name}, name)
    top = builder.font["CFF "].cff.topDictIndex[0]
    only = FontDict()
    only.Private, only.FontName = top.Private, name
    del top.Private
    top.ROS, top.CIDCount = ros, max(outlines, default=0) + 1
    top.FDArray, top.FDSelect = FDArrayIndex(), FDSelect(format=3)
    top.FDArray.append(only)
    top.FDSelect.gidArray = [0] * len(top.charset)
    return bytes(builder.font["CFF "].compile(builder.font))


def _builder(outlines: Mapping[str, Outline], name: str) -> Any:
    builder = FontBuilder(UNITS, isTTF=False)
    builder.font.recalcBBoxes = False
    builder.setupGlyphOrder(list(outlines))
    corners = np.concatenate([np.zeros((1, 2)), *(each.points for each in outlines.values())])
    box = np.r_[np.floor(corners.min(0) * UNITS), np.ceil(corners.max(0) * UNITS)]
    programs = {glyph: _charstring(outline) for glyph, outline in outlines.items()}
    builder.setupCFF(name, {"FontBBox": box.astype(int).tolist()}, programs, {})
    return builder


def _charstring(outline: Outline) -> Any:
    pen = T2CharStringPen(round(outline.advance * UNITS), None)
    tracer = PointToSegmentPen(pen)
    points, tags = (outline.points * UNITS).tolist(), outline.tags.tolist()
    for contour in outline.contours():
        own = tags[contour]
        tracer.beginPath()
        for point, tag, before in zip(points[contour], own, [own[-1], *own], strict=False):
            segment = {ON_CURVE: "line", CUBIC: "curve", 0: "qcurve"}[before]
            tracer.addPoint(tuple(point), segment if tag == ON_CURVE else None)
        tracer.endPath()
    return pen.getCharString()
