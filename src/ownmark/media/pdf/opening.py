"""Open a PDF, and refuse early what would hang, or what marking would spoil."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pikepdf
from pikepdf import Dictionary, Pdf, Stream

from ownmark.errors import DataError, PasswordError, cause

MAX_BYTES = 1 << 30
MAX_PAGES = 5000
MAX_NESTING = 32
MAX_PAGE_BYTES = 128 << 20
"""Of drawing instructions, with each form counted as often as it is drawn."""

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
    except (pikepdf.PdfError, pikepdf.DataDecodingError, zlib.error) as error:
        detail = cause(error).rpartition(">")[2].lstrip(": ")  # it names a stream in memory
        raise DataError(f"{name} is damaged, or is not a PDF: {detail}") from error


def password_needed(content: bytes, name: str, given: str | None) -> str | None:
    """None if it opens without one, so that one password may be given for a mixed folder."""
    try:
        with opened(content, name, None):
            return None
    except PasswordError:
        return given


def check_limits(pdf: Pdf, name: str) -> None:
    if not 0 < (count := len(pdf.pages)) <= MAX_PAGES:
        raise DataError(f"{name} has {count:,} pages. A document may have 1 to {MAX_PAGES:,}.")
    known: dict[tuple[int, int], tuple[int, int]] = {}

    def measure(owner: Node, resources: Node, depth: int) -> tuple[int, int]:
        """Its bytes of instructions, and how deep its forms go."""
        if depth <= MAX_NESTING and owner.objgen not in known:
            size, below = sum(map(_decoded_size, _streams(owner))), 0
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


def _decoded_size(stream: Stream) -> int:
    if stream.get("/Filter") not in ("/FlateDecode", pikepdf.Array([pikepdf.Name.FlateDecode])):
        return len(stream.read_bytes())
    return len(zlib.decompressobj().decompress(stream.read_raw_bytes(), MAX_PAGE_BYTES + 1))
