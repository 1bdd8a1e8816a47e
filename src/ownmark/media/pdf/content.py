"""Follow a PDF's content streams: where each glyph is printed, and where its bytes are.

Each stream is restated once as a skeleton, in which all text is hexadecimal strings in a TJ. A
font can then be switched before any glyph by inserting bytes at a known offset.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pikepdf
from numpy.typing import NDArray
from pikepdf import Dictionary, Pdf, String

from ownmark.errors import DataError
from ownmark.media.pdf.codes import Font, font_of
from ownmark.media.pdf.opening import Node, entry, form_called, instructions

MAX_GLYPHS = 10_000_000

BEFORE_ARRAY, BEFORE_STRING, IN_STRING = range(3)

SITE = np.dtype(
    [(name, "i4") for name in ("stream", "offset", "context", "style", "epoch", "shape")]
)
"""Where a glyph's code is. Glyphs of one epoch have no change of font between them."""

PRINT = np.dtype([("site", "i4"), ("matrix", "f4", (3, 2))])
"""Where a glyph appears: the matrix takes a row [x, y, 1] in em to the page."""

Matrix = tuple[float, ...]
_IDENTITY: Matrix = (1, 0, 0, 1, 0, 0)
_INVISIBLE = (3, 7)
_MALFORMED = (TypeError, ValueError, IndexError, AttributeError, KeyError)


class Shape(NamedTuple):
    font: Font
    code: bytes
    advance: float


@dataclass(frozen=True)
class Skeleton:
    owner: Node  # a page or a form
    path: tuple[int, list[bytes]]  # a page, and the names of the forms that lead from it here
    resources: Node
    content: bytes
    fonts: dict[str, Font]  # by the name that it selects each with


class Text:
    """All the text of a PDF's pages."""

    def __init__(self, pdf: Pdf, name: str) -> None:
        self.shapes: list[Shape] = []
        self.styles: dict[tuple[Font, bytes], int] = {}  # a font at a size, as it is written
        self.skeletons: list[Skeleton] = []
        self.pages: list[NDArray[np.void]] = []
        self._name = name
        self._sites: list[NDArray[np.void]] = []
        self._count = 0
        self._fonts: dict[object, Font | None] = {}
        self._numbers: dict[Font, dict[bytes, int]] = {}
        self._forms: dict[tuple[int, int], NDArray[np.void]] = {}
        total = 0
        for number, page in enumerate(pdf.pages):
            self.pages.append(self._follow(page.obj, page.obj.get("/Resources"), (number, [])))
            self._check(total := total + len(self.pages[-1]))
        self.sites = np.concatenate(self._sites)

    def font(self, source: Node) -> Font | None:
        if not isinstance(source, Dictionary):
            return None
        key = source.objgen if source.is_indirect else source.unparse()
        if key not in self._fonts:
            try:
                self._fonts[key] = font_of(source)
            except _MALFORMED:
                self._fonts[key] = None
        return self._fonts[key]

    def numbered(self, font: Font, codes: list[bytes]) -> list[int]:
        known = self._numbers.setdefault(font, {})
        for code in codes:
            if code not in known:
                self.shapes.append(Shape(font, code, font.advance(code)))
                known[code] = len(self.shapes) - 1
        return [known[code] for code in codes]

    def _follow(self, owner: Node, resources: Node, path: tuple[int, list[bytes]]) -> Node:
        reader = _Reader(self, resources)
        reader.read(owner)
        sites = np.array(reader.sites, SITE)
        sites["stream"] = len(self.skeletons)
        prints = np.zeros(len(sites), PRINT)
        prints["site"] = self._count + np.arange(len(sites))
        prints["matrix"] = reader.matrices()
        self._count += len(sites)
        self._sites.append(sites)
        self.skeletons.append(Skeleton(owner, path, resources, bytes(reader.out), reader.fonts))

        parts, count = [prints], len(prints)
        for name, form, matrix in reader.calls:
            if form.objgen not in self._forms:
                inner = form.get("/Resources", resources), (path[0], [*path[1], name])
                self._forms[form.objgen] = self._follow(form, *inner)
            self._check(count := count + len(self._forms[form.objgen]))
            parts.append(placed(self._forms[form.objgen], np.reshape(matrix, (3, 2))))
        return np.concatenate(parts)

    def _check(self, glyphs: int) -> None:
        if glyphs > MAX_GLYPHS:
            raise DataError(f"{self._name} is past the limit of {MAX_GLYPHS:,} glyphs.")


def placed(prints: NDArray[np.void], matrix: NDArray[np.floating]) -> NDArray[np.void]:
    """The same glyphs under a further (3, 2) matrix."""
    moved = prints.copy()
    moved["matrix"] = prints["matrix"] @ matrix[:2]
    moved["matrix"][:, 2] += matrix[2]
    return moved


def _times(first: Matrix, then: Matrix) -> Matrix:
    (a, b, c, d, e, f), (g, h, i, j, *_) = first, then
    return a * g + b * i, a * h + b * j, c * g + d * i, c * h + d * j, *_shifted(then, e, f)[4:]


def _shifted(matrix: Matrix, x: float, y: float) -> Matrix:
    a, b, c, d, e, f = matrix
    return a, b, c, d, x * a + y * c + e, x * b + y * d + f


def _six(operands: Node) -> Matrix:
    a, b, c, d, e, f = map(float, operands)
    return a, b, c, d, e, f


@dataclass
class _State:
    ctm: Matrix = _IDENTITY
    font: Font | None = None
    size: float = 0
    style: int = 0
    numbers: dict[str, float] = field(
        default_factory=lambda: {"Tc": 0, "Tw": 0, "Tz": 100, "TL": 0, "Ts": 0, "Tr": 0}
    )


class _Reader:
    """One stream. Like a viewer, it passes over an instruction that makes no sense."""

    def __init__(self, text: Text, resources: Node) -> None:
        self.out = bytearray()
        self.sites: list[tuple[int, ...]] = []
        self.fonts: dict[str, Font] = {}
        self.calls: list[tuple[bytes, Node, Matrix]] = []
        self._text, self._resources = text, resources
        self._state, self._epoch = _State(), 0
        self._saved: list[_State] = []
        self._line = self._at = _IDENTITY
        self._runs: list[Matrix] = []  # of each show: its first glyph's matrix, and its direction
        self._steps: list[tuple[int, float]] = []  # of each glyph: its run, and how far along

    def read(self, owner: Node) -> None:
        moves: dict[str, Callable[[Node], object]] = {
            "q": lambda _: self._saved.append(replace(self._state)),
            "Q": self._restore,
            "cm": lambda six: setattr(self._state, "ctm", _times(_six(six), self._state.ctm)),
            "BT": lambda _: self._start(_IDENTITY),
            "Tm": lambda six: self._start(_six(six)),
            "Td": self._advance,
            "TD": lambda by: self._advance(by, leading=-by[1]),
            "T*": lambda _: self._advance((0, -self._state.numbers["TL"])),
            "Tf": self._select,
            "gs": self._apply,
            "Do": self._call,
        }
        kept: list[Node] = []
        for instruction in instructions(owner):
            operator = instruction.operator.unparse().decode("latin-1")
            try:
                if operator in ("Tj", "TJ", "'", '"') and self._state.font:
                    operands = instruction.operands
                    items = _items(operands[-1])
                    lead = b"T*" * (operator in "'\"")
                    if operator == '"':
                        self._set("Tw", operands[0])
                        self._set("Tc", operands[1])
                        lead = b"%s Tw %s Tc T*" % (_written(operands[0]), _written(operands[1]))
                    if lead:
                        moves["T*"](())
                    shown = [self._coded(self._state.font, each) for each in items]
                    self.out += pikepdf.unparse_content_stream(kept) + b"\n" + lead
                    kept.clear()
                    self._show(self._state.font, items, shown)
                    continue
                if operator in moves:
                    moves[operator](instruction.operands)
                elif operator in self._state.numbers:
                    self._set(operator, instruction.operands[0])
            except _MALFORMED:
                pass
            kept.append(instruction)
        self.out += pikepdf.unparse_content_stream(kept) + b"\n"

    def matrices(self) -> NDArray[np.float64]:
        runs, along = np.array(self._steps).reshape(-1, 2).T
        rows = np.array(self._runs).reshape(-1, 4, 2)[runs.astype(int)]
        rows[:, 2] += along[:, None] * rows[:, 3]
        return np.asarray(np.nan_to_num(rows[:, :3]).clip(-1e9, 1e9))

    def _coded(self, font: Font, item: Node) -> list[int]:
        return self._text.numbered(font, font.split(item)) if isinstance(item, bytes) else []

    def _show(self, font: Font, items: list[Node], shown: list[list[int]]) -> None:
        state, numbers, shapes, out = self._state, self._state.numbers, self._text.shapes, self.out
        squeeze = numbers["Tz"] / 100
        direction = (0.0, 1.0) if font.vertical else (squeeze, 0.0)
        page = _times(self._at, state.ctm)
        glyph = _times((state.size * squeeze, 0, 0, state.size, 0, numbers["Ts"]), page)
        run, along, visible = len(self._runs), 0.0, numbers["Tr"] not in _INVISIBLE
        self._runs.append((*glyph, *_shifted((*page[:4], 0, 0), *direction)[4:]))
        start, context = len(out), BEFORE_ARRAY
        out += b"["
        for item, numbered in zip(items, shown, strict=True):
            if not isinstance(item, bytes):
                along -= float(item) / 1000 * state.size
                out += _written(item) + b" "
                continue
            if context != BEFORE_ARRAY:
                start, context = len(out), BEFORE_STRING
            offset = len(out) + 1
            for number in numbered:
                _, code, advance = shapes[number]
                if visible:
                    self.sites.append((0, start, context, state.style, self._epoch, number))
                    self._steps.append((run, along))
                along += advance * state.size + numbers["Tc"] + numbers["Tw"] * (code == b" ")
                start = offset = offset + 2 * len(code)
                context = IN_STRING
            out += b"<%s>" % item.hex().encode()
        out += b"]TJ\n"
        self._at = _shifted(self._at, along * direction[0], along * direction[1])

    def _start(self, line: Matrix) -> None:
        self._line = self._at = line

    def _advance(self, by: Node, leading: Node = None) -> None:
        self._start(_shifted(self._line, float(by[0]), float(by[1])))
        if leading is not None:
            self._set("TL", leading)

    def _set(self, name: str, value: Node) -> None:
        self._state.numbers = self._state.numbers | {name: float(value)}

    def _restore(self, _: Node) -> None:
        self._state = self._saved.pop()
        self._epoch += 1

    def _select(self, operands: Node) -> None:
        state, styles = self._state, self._text.styles
        state.font, self._epoch = None, self._epoch + 1
        name, size = operands
        state.size = float(size)
        state.font = self._text.font(entry(self._resources, "/Font").get(name))
        if state.font:
            self.fonts[bytes(name).decode(errors="surrogateescape")] = state.font
            state.style = styles.setdefault((state.font, _written(size)), len(styles))

    def _apply(self, operands: Node) -> None:
        if "/Font" in entry(self._resources, "/ExtGState")[operands[0]]:
            self._state.font = None

    def _call(self, operands: Node) -> None:
        if (form := form_called(operands, self._resources)) is not None:
            matrix = _times(_six(form.get("/Matrix", _IDENTITY)), self._state.ctm)
            self.calls.append((operands[0].unparse(), form, matrix))


def _items(shown: Node) -> list[Node]:
    """Strings as bytes, and numbers as they are."""
    parts = [shown] if isinstance(shown, String) else list(shown)
    return [bytes(each) if isinstance(each, String) else each + 0 for each in parts]


def _written(number: Node) -> bytes:
    return b"%d" % number if isinstance(number, int) else format(number, "f").encode()
