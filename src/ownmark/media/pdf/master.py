"""The master: a PDF that holds both twins of each font, and the table that makes copies of it.

A copy differs from its master only by font switches in its content streams. They all have one
length, so a copy is made, and read back, in a few array operations.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import pikepdf
from numpy.typing import NDArray
from pikepdf import Dictionary, Name, Object, Pdf, Stream

from ownmark.media.pdf import cleaning
from ownmark.media.pdf.codes import Font
from ownmark.media.pdf.content import BEFORE_ARRAY, BEFORE_STRING, IN_STRING, Skeleton, Text
from ownmark.media.pdf.opening import Node, entry, opened
from ownmark.media.pdf.originals import Original

Bits = NDArray[np.uint8]

_AROUND = {BEFORE_ARRAY: ("    ", ""), BEFORE_STRING: (" ]TJ", "["), IN_STRING: (">]TJ", "[<")}
_LEAD = 4


@dataclass(frozen=True)
class Master:
    pdf: bytes  # encrypted, if the source was
    paths: list[tuple[int, list[str]]]  # to each stream that holds marks
    marker: str  # what the twins' resource names start with, and nothing else does
    switches: list[str]  # each for a 0. The character after the marker is the bit
    streams: NDArray[np.int32]  # this and what follows have a row for each marked site
    offsets: NDArray[np.int32]
    kinds: NDArray[np.int32]  # which switch
    forced: NDArray[np.bool_]  # whether the font was set since the site before


def make_master(
    pdf: Pdf, text: Text, twins: Mapping[Font, Sequence[Node]], marked: NDArray[np.intp]
) -> Master:
    """Changes `pdf`. `marked` lists, in order, the sites that hold a bit."""
    sites = text.sites[marked]
    used, streams = np.unique(sites["stream"], return_inverse=True)
    skeletons = [text.skeletons[each] for each in used]
    marker = "/T_"
    while any(_holds(each, marker) for each in skeletons):
        marker += "_"
    numbers = {font: number for number, font in enumerate(twins)}
    for skeleton in skeletons:
        fonts = Dictionary(entry(skeleton.resources, "/Font"))
        for name in list(fonts.keys()):
            font = skeleton.fonts.get(name) or text.font(fonts[name])
            if font and font in twins:
                fonts[name] = twins[font][0]  # so that the old program is not kept for nothing
        for font in twins.keys() & skeleton.fonts.values():
            for bit in (0, 1):
                fonts[f"{marker}{bit}{numbers[font]}"] = twins[font][bit]
        skeleton.owner.Resources = Dictionary({**dict(skeleton.resources.items()), "/Font": fonts})
        if isinstance(skeleton.owner, Stream):
            skeleton.owner.write(skeleton.content)
        else:
            skeleton.owner.Contents = pdf.make_stream(skeleton.content)

    styles = list(text.styles)
    chosen, kinds = np.unique(sites["style"] * 3 + sites["context"], return_inverse=True)
    switches = []
    for style, context in zip(*np.divmod(chosen, 3), strict=True):
        (font, size), (before, after) = styles[style], _AROUND[context]
        switches.append((f"{before}{marker}0{numbers[font]} {size.decode()} Tf", after))
    width = max(len(start + end) for start, end in switches) + 1
    file = io.BytesIO()
    _save(pdf, file)
    epochs = streams.astype(np.int64) << 32 | sites["epoch"]
    return Master(
        file.getvalue(),
        [(each.path[0], [name.decode() for name in each.path[1]]) for each in skeletons],
        marker,
        [start.ljust(width - len(end)) + end for start, end in switches],
        streams.astype(np.int32),
        sites["offset"],
        kinds.astype(np.int32),
        np.diff(epochs, prepend=-1) != 0,
    )


class Press:
    """Makes copies of one master."""

    def __init__(self, master: Master, pdf: Pdf, name: str, password: str | None) -> None:
        # Cleaning is done here, as a master that is already in the ledger cannot be changed.
        self.notes = cleaning.clean(pdf, Original(master.pdf, name, password))
        self._master, self._pdf, self._password = master, pdf, password or ""
        self._streams = self._found(pdf)
        self._width = len(master.switches[0])
        at = _LEAD + len(master.marker)
        switches = [f"{s[:at]}{bit}{s[at + 1 :]}" for s in master.switches for bit in "01"]
        self._switches = np.frombuffer("".join(switches).encode(), f"V{self._width}")
        skeletons = [each.read_bytes() for each in self._streams]
        self._starts = np.cumsum([0, *map(len, skeletons)])
        self._skeleton = np.frombuffer(b"".join(skeletons), np.uint8)
        self._offsets = self._starts[master.streams] + master.offsets

    def write(self, bits: Bits, file: Path | io.BytesIO) -> None:
        master, width = self._master, self._width
        changes = np.flatnonzero(master.forced | np.r_[True, bits[1:] != bits[:-1]])
        offsets = self._offsets[changes]
        lengths = np.full(2 * len(changes) + 1, width)
        lengths[::2] = np.diff(offsets, prepend=0, append=len(self._skeleton))
        inserted = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
        content = np.empty(len(inserted), np.uint8)
        content[inserted] = self._switches[2 * master.kinds[changes] + bits[changes]].view(np.uint8)
        content[~inserted] = self._skeleton
        starts = self._starts + width * np.searchsorted(offsets, self._starts)
        for stream, start, end in zip(self._streams, starts, starts[1:], strict=False):
            packed = imagecodecs.deflate_encode(content[start:end].tobytes(), level=2)
            stream.write(bytes(packed), filter=Name.FlateDecode, type_check=False)
        _save(self._pdf, file)

    def read(self, file: Path) -> Bits | None:
        """Which twin the saved content streams show at each site. None if they are not a copy's."""
        with pikepdf.open(file, password=self._password, inherit_page_attributes=False) as saved:
            streams = [imagecodecs.deflate_decode(s.read_raw_bytes()) for s in self._found(saved)]
        content = np.frombuffer(b"".join([*streams, bytes(self._width)]), np.uint8)
        marker = self._master.marker.encode()
        found = np.flatnonzero(content == marker[0])
        for step, byte in enumerate(marker[1:], 1):
            found = found[content[found + step] == byte]
        offsets = found - _LEAD - self._width * np.arange(len(found))
        sites = np.searchsorted(self._offsets, offsets).clip(max=len(self._offsets) - 1)
        switched = np.zeros(len(self._offsets), bool)
        switched[sites] = True
        whole = len(content) == len(self._skeleton) + self._width * (len(found) + 1)
        if (
            not whole
            or (self._offsets[sites] != offsets).any()
            or (self._master.forced > switched).any()
        ):
            return None
        return np.asarray((content[found + len(marker)] - ord("0"))[np.cumsum(switched) - 1])

    def _found(self, pdf: Pdf) -> list[Node]:
        pages, streams = list(pdf.pages), []
        for page, names in self._master.paths:
            owner: Node = pages[page].obj
            resources: Node = None
            for name in names:
                resources = owner.get("/Resources", resources)
                owner = resources.XObject[Object.parse(name.encode())]
            streams.append(owner if names else owner.Contents)
        return streams


@contextmanager
def press_for(master: Master, name: str, password: str | None) -> Iterator[Press]:
    with opened(master.pdf, name, password) as pdf:
        yield Press(master, pdf, name, password)


def _holds(skeleton: Skeleton, marker: str) -> bool:
    names = entry(skeleton.resources, "/Font").keys()
    return marker.encode() in skeleton.content or any(name.startswith(marker) for name in names)


def _save(pdf: Pdf, file: Path | io.BytesIO) -> None:
    if pdf.is_encrypted:  # which saving drops, unless told
        pdf.save(file, encryption=True, fix_metadata_version=False)
    else:
        as_it_is = pikepdf.StreamDecodeLevel.none
        pdf.save(
            file, stream_decode_level=as_it_is, fix_metadata_version=False, deterministic_id=True
        )
