"""What a font dictionary says: how strings split into codes, and how far each one advances."""

import re
from collections.abc import Iterator
from functools import cached_property

from fontTools import agl
from pdfminer.cmapdb import CMapDB
from pdfminer.latin_enc import ENCODING
from pikepdf import Array, Name, Stream

from ownmark.media.fonts import installed
from ownmark.media.pdf.opening import Node, entry

PROGRAM_KEYS = ("/FontFile", "/FontFile2", "/FontFile3")
_ENCODINGS = ("/StandardEncoding", "/MacRomanEncoding", "/WinAnsiEncoding")
_FIXED, _SERIF, _SYMBOLIC, _ITALIC, _BOLD = 1, 2, 4, 64, 1 << 18
_SERIFED = "times|garamond|georgia|cambria|palatino|book|century|minion|roman|song|sun"
_SANS = "arial|helvetica|calibri|verdana|tahoma|segoe|sans|gothic|trebuchet|hei"
_BYTES = [bytes([each]) for each in range(256)]


class Font:
    """A simple font: one byte to a code."""

    vertical = False

    def __init__(self, source: Node) -> None:
        self.source = self.inner = source
        self.problem: str | None = None  # why its codes cannot be followed

    @property
    def descriptor(self) -> Node:
        return entry(self.inner, "/FontDescriptor")

    @cached_property
    def program(self) -> Stream | None:
        found = (self.descriptor.get(key) for key in PROGRAM_KEYS)
        return next((each for each in found if isinstance(each, Stream)), None)

    @cached_property
    def name(self) -> str:
        """Without a subset's tag. What is not ASCII stays escaped."""
        name = self.source.get("/BaseFont")
        text = name.unparse().decode()[1:] if isinstance(name, Name) else "Unnamed"
        return re.sub(r"^[A-Z]{6}\+", "", text).replace("#20", " ")

    def split(self, text: bytes) -> list[bytes]:
        return [_BYTES[each] for each in text]

    def advance(self, code: bytes) -> float:
        """In em, along the direction of writing."""
        return self._widths.get(code[0], float(self.descriptor.get("/MissingWidth", 0)) / 1000)

    def glyph_names(self, own: dict[int, str]) -> dict[int, str]:
        """By code. `own` is the encoding of the program, which applies unless another is named."""
        encoding = self.source.get("/Encoding")
        base = encoding if isinstance(encoding, Name) else self.encoding.get("/BaseEncoding")
        names = _encoding(str(base)) if base in _ENCODINGS else dict(own)
        code = 0
        for item in self.encoding.get("/Differences", ()):
            if isinstance(item, Name):
                names[code] = bytes(item)[1:].decode("latin-1")
            code = code + 1 if isinstance(item, Name) else int(item)
        return names

    @property
    def encoding(self) -> Node:
        return entry(self.source, "/Encoding")

    @cached_property
    def lookalike(self) -> str | None:
        """The standard font that a viewer would show in its place."""
        name, flags = self.name.lower(), int(self.descriptor.get("/Flags", 0))
        if name in ("symbol", "zapfdingbats"):
            return {"symbol": "Symbol", "zapfdingbats": "ZapfDingbats"}[name]
        if re.search("dings|dingbat|symbol", name) or (
            flags & _SYMBOLIC and "/Encoding" not in self.source
        ):
            return None
        bold = "Bold" * bool(flags & _BOLD or re.search("bold|black|heavy|demi", name))
        slanted = bool(flags & _ITALIC or re.search("italic|oblique", name))
        if re.search("courier|mono|consol", name) or flags & _FIXED:
            return f"Courier-{bold}{'Oblique' * slanted}".rstrip("-")
        if not re.search(_SANS, name) and (flags & _SERIF or re.search(_SERIFED, name)):
            return f"Times-{bold + 'Italic' * slanted or 'Roman'}"
        return f"Helvetica-{bold}{'Oblique' * slanted}".rstrip("-")

    @cached_property
    def assumed_names(self) -> dict[int, str]:
        """Its glyph names where it has no program."""
        truetype = self.source.get("/Subtype") == "/TrueType"
        if self.lookalike in ("Symbol", "ZapfDingbats"):
            return self.glyph_names(installed.standard(self.lookalike).own_encoding())
        return self.glyph_names(_encoding(_ENCODINGS[2 if truetype else 0]))

    @cached_property
    def _widths(self) -> dict[int, float]:
        if isinstance(widths := self.source.get("/Widths"), Array):
            unit = float(self.source.get("/FontMatrix", [0.001])[0])
            first = int(self.source.get("/FirstChar", 0))
            return {code: float(width or 0) * unit for code, width in enumerate(widths, first)}
        face = installed.standard(self.lookalike or "Helvetica")
        return {
            code: round(face.outline(glyph_named(face, name)).advance, 3)
            for code, name in self.assumed_names.items()
        }


class CompositeFont(Font):
    """Its codes are one to four bytes, and map to CIDs."""

    def __init__(self, source: Node) -> None:
        super().__init__(source)
        self.inner = source.DescendantFonts[0]
        self._tree: Node = None  # from each byte to a CID, or to a further tree. None is Identity
        encoding = source.Encoding
        if isinstance(encoding, Stream):
            text = encoding.read_bytes()
            self.vertical = bool(re.search(rb"/WMode\s+1\b", text))
            self._tree = _tree_of(text)
            if b"usecmap" in text or not self._tree:
                self.problem = "its character map builds on another"
        elif not (name := str(encoding)[1:]).startswith("Identity-"):
            try:
                self._tree = vars(CMapDB.get_cmap(re.sub(r"[^\w-]", "", name)))["code2cid"]
            except (CMapDB.CMapNotFound, KeyError):
                self.problem = f"its character map {name} is unknown"
        self.vertical |= isinstance(encoding, Name) and str(encoding).endswith(("-V", "/V"))

    def split(self, text: bytes) -> list[bytes]:
        if not self._tree:
            return [text[at : at + 2] for at in range(0, len(text), 2)]
        codes, start, node = [], 0, self._tree
        for end, byte in enumerate(text, 1):
            node = node.get(byte)
            if not isinstance(node, dict) or end == len(text):
                if node is None:
                    self.problem = "it shows codes that its character map lacks"
                codes.append(text[start:end])
                start, node = end, self._tree
        return codes

    def cid(self, code: bytes) -> int:
        if not (node := self._tree):
            return int.from_bytes(code)
        for byte in code:
            node = node.get(byte, 0)
        return node if isinstance(node, int) else 0

    def advance(self, code: bytes) -> float:
        usual = self.inner.get("/DW2", [0, -1000])[1] if self.vertical else self.inner.get("/DW")
        return self._widths.get(self.cid(code), float(1000 if usual is None else usual) / 1000)

    @cached_property
    def _widths(self) -> dict[int, float]:
        key, stride = ("/W2", 3) if self.vertical else ("/W", 1)
        widths: dict[int, float] = {}
        items = iter(self.inner.get(key, ()))
        for first, then in zip(items, items, strict=False):
            if isinstance(then, Array):
                listed = [float(each) / 1000 for each in list(then)[::stride]]
            else:
                same = [float(next(items, 0)) / 1000 for _ in range(stride)]
                listed = same[:1] * min(int(then) - int(first) + 1, 1 << 16)
            widths.update(enumerate(listed, int(first)))
        return widths


def font_of(source: Node) -> Font:
    return CompositeFont(source) if source.get("/Subtype") == "/Type0" else Font(source)


def glyph_named(face: Node, name: str) -> int:
    """0 if it has none."""
    text = agl.toUnicode(name)
    return int(face.glyph_called(name) or (len(text) == 1 and face.glyph_of(text)))


def _encoding(name: str) -> dict[int, str]:
    column = _ENCODINGS.index(name)
    names = {codes[column]: glyph for glyph, *codes in ENCODING}
    if name == "/WinAnsiEncoding":
        names[173] = "hyphen"
    return {code: glyph for code, glyph in names.items() if code is not None}


def _tree_of(cmap: bytes) -> Node:
    tree: Node = {}
    for code, cid in _mappings(cmap):
        node = tree
        for byte in code[:-1]:
            node = node.setdefault(byte, {})
        node[code[-1]] = cid
    return tree


def _mappings(cmap: bytes) -> Iterator[tuple[bytes, int]]:
    for block in re.findall(rb"begincid(?:range|char)(.*?)endcid", cmap, re.S):
        for low, high, cid in re.findall(rb"<(\w{2,8})>\s*(?:<(\w{2,8})>)?\s*(\d+)", block):
            first = int(low, 16)
            for step in range(min(int(high or low, 16) - first + 1, 1 << 16)):
                yield (first + step).to_bytes(len(low) // 2), int(cid) + step
