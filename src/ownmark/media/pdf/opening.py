"""Open a PDF, and refuse early what would hang, or what marking would spoil."""

import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pikepdf
from pikepdf import Dictionary, Pdf, Stream

from ownmark.errors import DataError, PasswordError, cause
from ownmark.media.limited import calls
from ownmark.media.pdf.limits import limits_for

MAX_BYTES = 1 << 30
MAX_PAGES = 5000
MAX_NESTING = 32
MAX_PAGE_BYTES = 128 << 20
"""Of drawing instructions, with each form counted as often as it is drawn."""

MAX_FONT_BYTES = MAX_PAGE_BYTES

_DAMAGE = (pikepdf.PdfError, pikepdf.DataDecodingError, zlib.error)
_LARGE_PAGE_BYTES = 2 << 20
_FILE_KEYS = ("/F", "/UF", "/Metadata")
_FONT_KEYS = ("/FontFile", "/FontFile2", "/FontFile3", "/CIDToGIDMap", "/Encoding")

Node = Any
"""Any object of a PDF. What a file really holds under a key is known only when it is read."""


def content_of(path: Path, name: str) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{name} is past the limit of {MAX_BYTES >> 30} GiB for a document.")
        return path.read_bytes()
    except FileNotFoundError as error:
        raise DataError(f"{name} does not exist.") from error
    except OSError as error:
        raise DataError(f"{name} cannot be read: {error.strerror}.") from error


@contextmanager
def opened(content: bytes, name: str, password: str | None) -> Iterator[Pdf]:
    """Damage that shows only later, inside the block, is named too."""
    try:
        with pikepdf.open(io.BytesIO(content), password=password or "") as pdf:
            yield pdf
    except pikepdf.PasswordError:
        raise PasswordError(
            f"That is the wrong password for {name}."
            if password
            else f"{name} is encrypted. Give its --password, or set OWNMARK_PASSWORD."
        ) from None
    except _DAMAGE as error:
        detail = cause(error).rpartition(">")[2].lstrip(": ")  # it names a stream in memory
        raise DataError(f"{name} is damaged, or is not a PDF: {detail}") from error


def checked(
    content: bytes, name: str, password: str | None, *, markable: bool = False
) -> str | None:
    """Refuse a PDF that is past a limit, or cannot be marked. Return the password, if it needs one.

    Even opening a PDF unpacks streams, so this comes first, and runs under limits.
    """
    return calls.call(name, limits_for(content), _check, content, name, password, markable)


def _check(content: bytes, name: str, password: str | None, markable: bool) -> str | None:
    password = password_needed(content, name, password)
    with opened(content, name, password) as pdf:
        drawings = check_limits(pdf, name)
        if markable:
            check_markable(pdf, content, name)
            _check_unpacking(pdf, drawings, name, limits_for(content).memory // 2)
    return password


def password_needed(content: bytes, name: str, given: str | None) -> str | None:
    """None if it opens without one, so that one password may be given for a mixed folder."""
    try:
        with opened(content, name, None):
            return None
    except PasswordError:
        return given


def check_limits(pdf: Pdf, name: str) -> list[tuple[Node, int]]:
    """Return each page and form, with the bytes of its own instructions."""
    if not 0 < (count := len(pdf.pages)) <= MAX_PAGES:
        raise DataError(f"{name} has {count:,} pages. A document may have 1 to {MAX_PAGES:,}.")
    known: dict[tuple[int, int], tuple[int, int]] = {}
    drawings: list[tuple[Node, int]] = []

    def measure(owner: Node, resources: Node, depth: int) -> tuple[int, int]:
        """Its bytes of instructions, and how deep its forms go."""
        if depth <= MAX_NESTING and owner.objgen not in known:
            size, below = sum(map(_decoded_size, _streams(owner))), 0
            drawings.append((owner, size))
            if size <= MAX_PAGE_BYTES and entry(resources, "/XObject"):
                for call in instructions(owner, "Do"):
                    if (form := form_called(call.operands, resources)) is not None:
                        inner = measure(form, form.get("/Resources", resources), depth + 1)
                        size, below = size + inner[0] + 64, max(below, inner[1] + 1)
            known[owner.objgen] = size, below
        if depth > MAX_NESTING or depth + known[owner.objgen][1] > MAX_NESTING:
            raise DataError(f"{name} nests forms past the limit of {MAX_NESTING} deep.")
        return known[owner.objgen]

    for number, page in enumerate(pdf.pages, 1):
        if measure(page.obj, page.obj.get("/Resources"), 0)[0] > MAX_PAGE_BYTES:
            raise DataError(
                f"Page {number} of {name} is past the limit of {MAX_PAGE_BYTES >> 20} MiB of "
                "drawing instructions."
            )
    return drawings


def check_markable(pdf: Pdf, content: bytes, name: str) -> None:
    if b"%%EOF" not in content.rstrip(b"\0")[-4096:]:
        raise DataError(f"{name} is damaged: its end is missing. Was it copied whole?")
    dictionaries = (each for each in pdf.objects if isinstance(each, Dictionary))
    if any("/ByteRange" in each or "/ByteRange" in entry(each, "/V") for each in dictionaries):
        raise DataError(
            f"{name} is signed, and marking would void the signature. Mark the unsigned file, "
            "and sign the copies."
        )
    if pdf.Root.get("/NeedsRendering"):
        raise DataError(f"{name} is an XFA form, which a viewer typesets anew. Print it to PDF.")


def _check_unpacking(pdf: Pdf, drawings: list[tuple[Node, int]], name: str, most: int) -> None:
    """Marking unpacks these in its own process, so whatever would exhaust it must fail here."""
    # Pictures stay packed, unless the PDF also uses one as something else.
    keys = {stream.objgen: key for each in pdf.objects for key, stream in _unpacked_by_key(each)}
    total = 0
    for stream in (each for each in pdf.objects if isinstance(each, Stream)):
        if (key := keys.get(stream.objgen)) or stream.get("/Subtype") != "/Image":
            with suppress(*_DAMAGE):  # a damaged font is left alone, and the others are marked
                limit = MAX_FONT_BYTES if key in _FONT_KEYS else most
                total += (size := _decoded_size(stream, limit))
                if key in _FONT_KEYS and size > limit:
                    raise DataError(f"{name} is past the limit of {limit >> 20} MiB for one font.")
        if total > most:
            break
    if max(total, sum(size for _, size in drawings)) > most:
        raise DataError(
            f"{name} is past the limit of {most >> 20:,} MiB of fonts, attachments and drawing "
            "instructions, when unpacked."
        )
    for owner, size in drawings:
        if size > _LARGE_PAGE_BYTES:
            instructions(owner)
    with Path(os.devnull).open("wb") as nowhere:
        pdf.save(nowhere)


def _unpacked_by_key(owner: Node) -> Iterator[tuple[str, Stream]]:
    """The fonts and files that this object refers to, itself or through the objects inside it."""
    if isinstance(owner, Dictionary | Stream):
        members = list(owner.items())
    elif isinstance(owner, pikepdf.Array):
        members = [("", each) for each in owner.as_list()]
    else:
        return
    for key, member in members:
        if key in _FONT_KEYS + _FILE_KEYS and isinstance(member, Stream):
            yield key, member
        elif isinstance(member, pikepdf.Object) and not member.is_indirect:
            yield from _unpacked_by_key(member)


def instructions(owner: Node, operators: str = "") -> list[Node]:
    try:
        return pikepdf.parse_content_stream(owner, operators)
    except TypeError as error:  # which is what pikepdf calls an operator inside an array
        raise pikepdf.PdfError(str(error)) from error


def entry(owner: Node, key: str) -> Node:
    """The dictionary under this key, or an empty one."""
    found = owner.get(key) if isinstance(owner, Dictionary | Stream) else None
    return found if isinstance(found, Dictionary) else {}


def form_called(operands: Node, resources: Node) -> Node:
    """The form that a Do with these operands draws, or None."""
    named = len(operands) == 1 and isinstance(operands[0], pikepdf.Name)
    found = entry(resources, "/XObject").get(operands[0]) if named else None
    return found if isinstance(found, Stream) and found.get("/Subtype") == "/Form" else None


def _streams(owner: Node) -> list[Stream]:
    contents = owner if isinstance(owner, Stream) else owner.get("/Contents")
    parts = contents if isinstance(contents, pikepdf.Array) else [contents]
    return [each for each in parts if isinstance(each, Stream)]


def _decoded_size(stream: Stream, most: int = MAX_PAGE_BYTES) -> int:
    """A size past `most` may be counted only in part."""
    if stream.get("/Filter") not in ("/FlateDecode", pikepdf.Array([pikepdf.Name.FlateDecode])):
        return len(stream.read_bytes())
    return len(zlib.decompressobj().decompress(stream.read_raw_bytes(), most + 1))
