"""Files that hold a picture among other things."""

import io
import zlib

import numpy as np
import pikepdf
import pydicom
import tifffile
from pictures import photo
from PIL import Image
from pydicom import uid

from ownmark.datasets import edits


def layout(*pieces, size=(1700, 1200)):
    """Return another picture, with each of (pixels, left, top) pasted on it."""
    canvas = np.array(Image.fromarray(photo(8, 850, 600)).resize(size))
    for pixels, left, top in pieces:
        canvas[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    return canvas


def animation(path, frames, **options):
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, **options)
    return path


def float_stack(path, frames):
    tifffile.imwrite(path, np.float32([f.mean(2) / 255 for f in frames]), photometric="minisblack")
    return path


def cine(path, frames):
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.generate_uid()
    scan.set_pixel_data(np.uint16([16 * each.mean(2) for each in frames]), "MONOCHROME2", 12)
    scan.save_as(path, enforce_file_format=True)
    return path


def _image(pdf, pixels):
    return pdf.make_stream(
        zlib.compress(np.ascontiguousarray(pixels).tobytes(), 1),
        Type=pikepdf.Name.XObject,
        Subtype=pikepdf.Name.Image,
        Filter=pikepdf.Name.FlateDecode,
        Width=pixels.shape[1],
        Height=pixels.shape[0],
        BitsPerComponent=8,
        ColorSpace=pikepdf.Name.DeviceRGB if pixels.ndim == 3 else pikepdf.Name.DeviceGray,
    )


def _drawn(pdf, page, pixels, box=(200, 150, 50, 50)):
    name = page.add_resource(_image(pdf, pixels), pikepdf.Name.XObject)
    page.contents_add(pdf.make_stream("q {} 0 0 {} {} {} cm {} Do Q".format(*box, name).encode()))


def _form(pdf, pixels, **entries):
    resources = {"/XObject": {"/I": _image(pdf, pixels)}}
    content = b"200 0 0 150 0 0 cm /I Do"
    return pdf.make_stream(content, BBox=[0, 0, 200, 150], Resources=resources, **entries)


def _in_form(pdf, page, pixels):
    name = page.add_resource(_form(pdf, pixels, Subtype=pikepdf.Name.Form), pikepdf.Name.XObject)
    page.contents_add(pdf.make_stream(f"q {name} Do Q".encode()))


def _as_stamp(pdf, page, pixels):
    appearance = {"/N": _form(pdf, pixels, Subtype=pikepdf.Name.Form)}
    page.Annots = [{"/Subtype": pikepdf.Name.Stamp, "/Rect": [0, 0, 200, 150], "/AP": appearance}]


def _as_fill(pdf, page, pixels):
    tile = _form(pdf, pixels, PatternType=1, PaintType=1, TilingType=1, XStep=200, YStep=150)
    name = page.add_resource(tile, pikepdf.Name.Pattern)
    page.contents_add(pdf.make_stream(f"q /Pattern cs {name} scn 0 0 200 150 re f Q".encode()))


def _inline(pdf, page, pixels):
    head = f"q 200 0 0 150 50 50 cm BI /W {pixels.shape[1]} /H {len(pixels)} /BPC 8 /CS /RGB ID "
    page.contents_add(pdf.make_stream(head.encode() + pixels.tobytes() + b" EI Q"))


def _in_strips(pdf, page, pixels):
    for top in range(0, len(pixels), 32):
        strip = pixels[top : top + 32]
        _drawn(pdf, page, strip, (strip.shape[1] / 2, len(strip) / 2, 50, 600 - top / 2 - 16))


PLACINGS = {
    "drawn": _drawn,
    "in a form": _in_form,
    "inline": _inline,
    "a stamp": _as_stamp,
    "a fill": _as_fill,
    "in strips": _in_strips,
}


def brochure(path, pixels, placing="drawn", base=None, **saving):
    """Return a PDF whose last page has this picture, an icon and a logo."""
    with pikepdf.open(base) if base else pikepdf.new() as pdf:
        if not base:
            pdf.add_blank_page()
        page = pdf.add_blank_page()
        PLACINGS[placing](pdf, page, pixels)
        _drawn(pdf, page, edits.resize(photo(11), 0.08), (20, 15, 500, 700))
        _drawn(pdf, page, photo(12, 200, 150), (80, 60, 400, 700))
        pdf.save(path, **saving)
    return path


def with_attachment(path, name, content):
    with pikepdf.open(io.BytesIO(path.read_bytes())) as pdf:
        pdf.attachments[name] = content
        pdf.save(path)
    return path
