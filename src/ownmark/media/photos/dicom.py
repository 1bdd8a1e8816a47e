"""DICOM. A copy is a new, derived instance, stored without compression."""

import copy
import io

import numpy as np
import pydicom
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_array

from ownmark.media.images import check_size
from ownmark.media.photos.metadata import Cleaner
from ownmark.media.photos.photo import Array, Photo

# These describe the pixels as they were.
_STALE = ("ExtendedOffsetTable", "ExtendedOffsetTableLengths")
_PICTURES = ["IconImageSequence", "PixelData", "FloatPixelData", "DoubleFloatPixelData"]
_PICTURES += ["EncapsulatedDocument", "DataSetTrailingPadding"]
_TEXTS = ("LT", "UT", "UR", "UC", "UN")


def read(content: bytes, cleaner: Cleaner | None) -> Photo:
    scan = pydicom.dcmread(io.BytesIO(content))
    check_size(scan.Columns, scan.Rows)
    frames, kind = int(scan.get("NumberOfFrames") or 1), scan.PhotometricInterpretation
    pixels = pixel_array(scan, index=0)
    unmarkable = f"it holds {frames} frames, and a copy is one picture" if frames > 1 else None
    if kind == "PALETTE COLOR" or scan.BitsStored < 8 or scan.BitsAllocated > 16:
        pixels = apply_color_lut(pixels, scan) if kind == "PALETTE COLOR" else pixels
        pixels = pixels.astype(np.float32)
        unmarkable = f"it is {kind} of {scan.BitsStored} bits, not grey or RGB of 8 to 16"
    if cleaner:
        _drop_pictures(scan, cleaner)
    return Photo(
        pixels.reshape(scan.Rows, scan.Columns, -1),
        encode=lambda changed: _derived(scan, changed),
        negative=kind == "MONOCHROME1",
        padding=scan.get("PixelPaddingValue"),
        unmarkable=unmarkable,
    )


def _drop_pictures(scan: pydicom.Dataset, cleaner: Cleaner) -> None:
    """All but its own, at any depth of its sequences."""

    def visit(owner: pydicom.Dataset, element: pydicom.DataElement) -> None:
        what = f"its element {element.keyword or element.tag}"
        free = element.is_private or element.keyword == "PrivateInformation" or element.VR in _TEXTS
        if element.keyword == "PixelData" and owner is scan:
            return
        if element.keyword in _PICTURES:
            cleaner.dropped.append(what)
            del owner[element.tag]
        elif free and not cleaner.keeps(what, element.value):
            element.clear()

    scan.walk(visit)
    scan.file_meta.walk(visit)


def _derived(source: pydicom.Dataset, pixels: Array) -> bytes:
    scan = copy.deepcopy(source)
    for keyword in _STALE:
        scan.pop(keyword, None)
    origin = pydicom.Dataset()
    origin.ReferencedSOPClassUID = source.SOPClassUID
    origin.ReferencedSOPInstanceUID = source.SOPInstanceUID
    scan.SourceImageSequence = [origin]
    kinds = source.get("ImageType") or []
    scan.ImageType = [
        "DERIVED",
        *(["SECONDARY"] if isinstance(kinds, str) else kinds[1:] or ["SECONDARY"]),
    ]
    earlier = source.get("DerivationDescription") or ""
    scan.DerivationDescription = f"Watermarked: pixel values differ slightly. {earlier}"[
        :1024
    ].strip()
    scan.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    kind = "RGB" if pixels.shape[2] == 3 else source.PhotometricInterpretation
    scan.set_pixel_data(pixels.squeeze(), kind, source.BitsStored, generate_instance_uid=True)
    scan.preamble = bytes(128)
    file = io.BytesIO()
    pydicom.dcmwrite(file, scan, enforce_file_format=True)
    return file.getvalue()
