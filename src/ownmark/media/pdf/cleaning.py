"""Take out of a PDF whatever would show its pages unmarked, and say what that was."""

import io
from collections.abc import Iterator
from contextlib import suppress

import pikepdf
from pikepdf import Array, Dictionary, Name, Pdf, Stream, String

from ownmark.media import previews
from ownmark.media.pdf.opening import Node, entry, form_called, instructions
from ownmark.media.pdf.originals import Original

_Id = tuple[int, int]

_ALWAYS_DROPPED = {
    "/Thumb": "its page thumbnails",
    "/Alternates": "the alternate versions of its pictures",
}
# The streams under these keys draw the pages, and carry no file.
_DRAWING = {"/Contents", "/FontFile", "/FontFile2", "/FontFile3", "/ToUnicode", "/CIDToGIDMap"}
_DRAWING |= {"/CIDSet", "/Encoding", "/SMask", "/Mask", "/JBIG2Globals", "/AP", "/MK"}
# Nothing that is written under these keys is searched. They are large, and are only numbers.
_NUMBERS = {"/Widths", "/W", "/W2", "/Differences", "/MediaBox", "/CropBox", "/Rect", "/BBox"}
_LONG_STRING = 512


def clean(pdf: Pdf, original: Original) -> tuple[str, ...]:
    """Change `pdf`, and return a note for each thing that it lost."""
    parts = _Parts(pdf)
    dropped = [*_drop_by_key(parts), *_drop_previews(parts)]
    if dropped:
        parts = _Parts(pdf)
    notes, condemned = list(previews.note(dropped)), set[_Id]()
    for part, title, fault in _faults(pdf, parts, original):
        condemned.add(part.objgen)
        notes.append(f"{title} is left out, as {fault}.")
    for owner, key, text in parts.strings:
        if why := original.fault_of(bytes(text), attached=False):
            owner[key] = String("")
            notes.append(f"The data under {key} is left out, as {why}.")
    if condemned:
        _remove(parts, condemned)
    return tuple(dict.fromkeys(notes))


def unsaved(pdf: Pdf) -> list[str]:
    """Notes for what a source holds that no saved file does."""
    revised = "/Prev" in pdf.trailer and "/XRefStm" not in pdf.trailer and not pdf.is_linearized
    if revised:
        return list(previews.note(["its earlier revisions"]))
    reached = _Parts(pdf).seen
    streams = (each for each in pdf.objects if isinstance(each, Stream))
    # The others are tables of the file's own objects, which saving writes anew.
    loose = (each for each in streams if each.get("/Type") not in ("/XRef", "/ObjStm"))
    unused = any(each.objgen not in reached and "/S" not in each for each in loose)
    return list(previews.note(["data that nothing in it refers to"] * unused))


class _Parts:
    """All that can be reached from a PDF's trailer, which is all that a saved file holds."""

    def __init__(self, pdf: Pdf) -> None:
        self.seen: set[_Id] = set()
        self.containers: list[Node] = []
        self.by_key: dict[str, list[Node]] = {}  # The dictionaries that have each key.
        self.streams: list[tuple[str, Node]] = []  # Each with a key that it lies under.
        self.strings: list[tuple[Node, str | int, Node]] = []  # The long ones, with their places.
        waiting: list[tuple[str, Node]] = [("", pdf.trailer)]
        while waiting:
            under, owner = waiting.pop()
            self.containers.append(owner)
            for key, value in _members(owner):
                if isinstance(key, str):
                    self.by_key.setdefault(key, []).append(owner)
                inherited = isinstance(key, int) or under in ("/AP", "/MK", "/CharProcs", "/EF")
                name = under if inherited else str(key)
                if isinstance(value, String):
                    if len(bytes(value)) >= _LONG_STRING:
                        self.strings.append((owner, key, value))
                elif isinstance(value, Array | Dictionary | Stream) and key not in _NUMBERS:
                    if value.is_indirect and value.objgen in self.seen:
                        continue
                    self.seen.add(value.objgen)
                    waiting.append((name, value))
                    if isinstance(value, Stream):
                        self.streams.append((name, value))

    def having(self, key: str) -> list[Node]:
        return [each for each in self.by_key.get(key, ()) if key in each]


def _members(owner: Node) -> list[tuple[str | int, Node]]:
    return list(enumerate(owner.as_list()) if isinstance(owner, Array) else owner.items())


def _drop_by_key(parts: _Parts) -> Iterator[str]:
    for key, what in _ALWAYS_DROPPED.items():
        for owner in parts.having(key):
            del owner[key]
            yield what
    # An editor keeps its own version of the document here, in a format that only it can read.
    for owner in parts.having("/PieceInfo"):
        for editor, data in list(entry(owner, "/PieceInfo").items()):
            if _is_bulky(data, set()):
                del owner.PieceInfo[editor]
                yield f"the private data of {editor[1:]} (/PieceInfo)"


def _is_bulky(part: Node, seen: set[_Id]) -> bool:
    if isinstance(part, Stream):
        return bool(part.get("/Length", 0) >= _LONG_STRING // 2)
    if isinstance(part, String):
        return len(bytes(part)) >= _LONG_STRING
    if not isinstance(part, Array | Dictionary) or (part.is_indirect and part.objgen in seen):
        return False
    seen.add(part.objgen)
    return any(_is_bulky(value, seen) for _, value in _members(part))


def _drop_previews(parts: _Parts) -> Iterator[str]:
    for owner in parts.having("/Metadata"):
        if isinstance(owner.Metadata, Stream):
            packet = _content(owner.Metadata)
            if (cleaned := previews.without_pictures(packet)) != packet:
                owner.Metadata.write(cleaned)
                yield "the previews in its XMP"


def _faults(pdf: Pdf, parts: _Parts, original: Original) -> Iterator[tuple[Node, str, str]]:
    """Each object that a copy must not hold, what it is called, and why."""
    names = {
        stream.objgen: str(spec.get("/UF") or spec.get("/F") or "with no name")
        for spec in parts.having("/EF")
        for stream in entry(spec, "/EF").values()
        if isinstance(stream, Stream)
    }
    undrawn = _undrawn(pdf, parts)
    for under, stream in parts.streams:
        if stream.objgen in names:
            title, fault = f"The attachment {names[stream.objgen]}", _fault_of(stream, original)
        elif stream.objgen in undrawn:
            title, fault = f"The unused object {under}", original.fault_of_drawing(_as_pdf(stream))
        elif under in (*_DRAWING, "/CharProcs", "/Metadata") or "/Subtype" in stream:
            embedded = stream.get("/Type") == "/EmbeddedFile"
            title, fault = f"The file under {under}", embedded and _fault_of(stream, original)
        else:
            title = f"The data under {under}"
            fault = original.fault_of(_content(stream), attached=False)
        if fault:
            yield stream, title, fault
    shown = {page.objgen for page in pdf.pages}
    for page in parts.having("/Contents"):
        if page.get("/Type") == "/Page" and page.is_indirect and page.objgen not in shown:
            form = pikepdf.Page(page).as_form_xobject()
            if fault := original.fault_of_drawing(_as_pdf(form)):
                yield page, "A page that is not among its pages", fault


def _fault_of(file: Node, original: Original) -> str | None:
    try:
        return original.fault_of(file.read_bytes())
    except (pikepdf.PdfError, pikepdf.DataDecodingError):  # Only a viewer decodes a JPEG's filter.
        return original.fault_of(file.read_raw_bytes())


def _undrawn(pdf: Pdf, parts: _Parts) -> set[_Id]:
    """The forms and pictures that are neither a part of the drawing, nor drawn by any such part."""
    subtypes = ("/Form", "/Image")
    found = {
        s.objgen for k, s in parts.streams if s.get("/Subtype") in subtypes and k not in _DRAWING
    }
    if not found:
        return found
    waiting: list[tuple[Node, Node]] = [
        (page.obj, page.obj.get("/Resources")) for page in pdf.pages
    ]
    used = [s for k, s in parts.streams if k in ("/AP", "/MK", "/G") or "/PatternType" in s]
    found -= {each.objgen for each in used}
    waiting += [(each, each.get("/Resources")) for each in used]
    while waiting:
        owner, resources = waiting.pop()
        listed = entry(resources, "/XObject")
        if not any(isinstance(each, Stream) and each.objgen in found for each in listed.values()):
            continue
        for call in instructions(owner, "Do"):
            drawn = listed.get(call.operands[0]) if _is_named(call.operands) else None
            if isinstance(drawn, Stream) and drawn.objgen in found:
                found.remove(drawn.objgen)
                if form_called(call.operands, resources) is not None:
                    waiting.append((drawn, drawn.get("/Resources", resources)))
    return found


def _is_named(operands: Node) -> bool:
    return len(operands) == 1 and isinstance(operands[0], Name)


def _as_pdf(drawing: Node) -> bytes:
    """A file whose one page shows this form or picture."""
    with pikepdf.new() as pdf:
        page, own = pdf.add_blank_page(), pdf.copy_foreign(drawing)
        page.Resources = Dictionary(XObject=Dictionary(X=own))
        is_form = own.get("/Subtype") == "/Form"
        page.Contents = pdf.make_stream(b"/X Do" if is_form else b"612 0 0 792 0 0 cm /X Do")
        if is_form and "/BBox" in own:
            page.MediaBox = own.BBox
        pdf.save(file := io.BytesIO())
    return file.getvalue()


def _content(stream: Node) -> bytes:
    with suppress(pikepdf.PdfError, pikepdf.DataDecodingError):
        return bytes(stream.read_bytes())
    return bytes(stream.read_raw_bytes())


def _remove(parts: _Parts, condemned: set[_Id]) -> None:
    """Remove these objects, and the file specifications and annotations that stand for them."""

    def is_condemned(part: Node) -> bool:
        if not isinstance(part, Dictionary | Stream):
            return False
        files = entry(part, "/EF").values()
        shown = part.get("/FS") if part.get("/Subtype") == "/FileAttachment" else None
        shown = part.get("/Parent") if part.get("/Subtype") == "/Popup" else shown
        return part.objgen in condemned or any(map(is_condemned, [*files, shown]))

    # Everything is judged before anything changes, as a specification is known by its file.
    places = [(o, k) for o in parts.containers for k, value in _members(o) if is_condemned(value)]
    lists = [o[k] for k in ("/Annots", "/AF") for o in parts.having(k) if isinstance(o[k], Array)]
    for owner, key in places:
        if isinstance(key, int):
            owner[key] = None
        else:
            del owner[key]
    for each in lists:
        _keep(each, [member for member in each if member is not None])
    for node in parts.having("/Names"):
        if isinstance(names := node.Names, Array):
            pairs = zip(list(names)[::2], list(names)[1::2], strict=False)
            _keep(names, [each for pair in pairs if pair[1] is not None for each in pair])


def _keep(array: Node, members: list[Node]) -> None:
    for index, member in enumerate(members):
        array[index] = member
    while len(array) > len(members):
        del array[len(array) - 1]
