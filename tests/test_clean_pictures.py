"""A copy of a photo or a scene holds no preview of its source, and says what it lacks."""

import base64
import io
import json
import struct
import zlib
from html import escape
from urllib.parse import quote

import numpy as np
import pictures
import pydicom
import pytest
import rasterio
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from unpacking import unpacked

from ownmark.datasets.synthetic import minutes
from ownmark.media import forms, photos, previews

PIXELS = pictures.photo(3)
SMALL = np.ascontiguousarray(PIXELS[::4, ::4])
RIGHTS = b"(c) Owner"


def encoded(form, pixels=PIXELS, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


PREVIEWS = {form: encoded(form, SMALL) for form in ("JPEG", "PNG", "WEBP", "TIFF")}
PREVIEWS["bare pixels"] = SMALL.tobytes()


def segment(number, body):
    return bytes([0xFF, 0xE0 + number]) + struct.pack(">H", len(body) + 2) + body


def exif(tag, value):
    tags = Image.Exif()
    tags[ExifTags.Base.Copyright] = RIGHTS.decode()
    tags[ExifTags.IFD.Exif] = {tag: value}
    return tags.tobytes()


def xmp(hidden):
    lines = base64.encodebytes(hidden).replace(b"\n", b"&#xA;")
    return b"<x><dc:rights>%s</dc:rights><xmp:PageInfo a:b='%s'/></x>" % (RIGHTS, lines)


def photoshop(number, body):
    records = {0x0404: b"\x1c\2\x74\0\x09" + RIGHTS}
    records[number] = records.get(number, b"") + body
    blocks = (
        b"8BIM" + struct.pack(">HHI", key, 0, len(each)) + each + bytes(len(each) % 2)
        for key, each in records.items()
    )
    return encoded("JPEG", extra=segment(13, b"Photoshop 3.0\0" + b"".join(blocks)))


def png_text(hidden):
    texts = PngImagePlugin.PngInfo()
    texts.add_text("Copyright", RIGHTS)
    texts.add_text("Preview", "data:image;base64," + base64.b64encode(hidden).decode(), zip=True)
    return encoded("PNG", pnginfo=texts)


def profile(hidden):
    plain = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    entry = struct.pack(">4sII", b"prvw", len(plain), len(hidden) + 8)
    return plain[:132] + entry + plain[144:] + bytes(8) + hidden


def tiff(hidden=None, tag=37724):
    tags = [(33432, "s", 0, RIGHTS.decode(), True), (tag, 7, 0, hidden, True)]
    tifffile.imwrite(file := io.BytesIO(), PIXELS, metadata=None, extratags=tags)
    return file.getvalue()


def dicom(hide):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(PIXELS, "RGB", 8)
    block = scan.private_block(0x0009, "Maker", create=True)
    block.add_new(1, "OB", RIGHTS + b" ")
    hide(scan, block)
    scan.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def icon(hidden):
    item = pydicom.Dataset()
    item.add_new("PixelData", "OB", hidden)
    return [item]


KEPT = {"comment": RIGHTS}
PLACES = {
    "JPEG's XMP": lambda hidden: encoded("JPEG", xmp=xmp(hidden)),
    "WebP's XMP": lambda hidden: encoded("WEBP", xmp=xmp(hidden)),
    "TIFF's XMP": lambda hidden: tiff(xmp(hidden), 700),
    "extended XMP": lambda hidden: encoded(
        "JPEG", extra=segment(1, b"http://ns.adobe.com/xmp/extension/\0" + xmp(hidden)), **KEPT
    ),
    "maker note": lambda hidden: encoded("JPEG", exif=exif(ExifTags.Base.MakerNote, hidden)),
    "private EXIF tag": lambda hidden: encoded("PNG", exif=exif(0xC7A0, zlib.compress(hidden))),
    "comment": lambda hidden: encoded("JPEG", comment=base64.b64encode(hidden), xmp=RIGHTS),
    "Photoshop thumbnail": lambda hidden: photoshop(0x040C, hidden),
    "IPTC preview": lambda hidden: photoshop(
        0x0404, b"\x1c\2\xca\x80\4" + struct.pack(">I", len(hidden)) + hidden
    ),
    "after the picture": lambda hidden: encoded("JPEG", **KEPT) + hidden,
    "PNG's text": png_text,
    "Photoshop layers": tiff,
    "DICOM icon": lambda hidden: dicom(
        lambda scan, _: setattr(scan, "IconImageSequence", icon(hidden))
    ),
    "DICOM private icon": lambda hidden: dicom(lambda _, own: own.add_new(2, "SQ", icon(hidden))),
    "DICOM private data": lambda hidden: dicom(lambda _, own: own.add_new(2, "OB", hidden)),
}


def written(source, tmp_path, saved_as=None):
    """The unpacked file and the notes of a copy whose pixels are changed."""
    photo = photos.for_marking(source, "source", saved_as or forms.form_of(source))
    (tmp_path / "copy").write_bytes(photo.encode(255 - photo.pixels))
    return unpacked(tmp_path / "copy"), photo.notes


@pytest.mark.parametrize("place", PLACES)
def test_a_preview_is_dropped_and_named_and_the_rights_stay(place, tmp_path):
    for form in PREVIEWS:
        hidden = encoded(form, SMALL[:96, :96]) if form != "bare pixels" else SMALL[:96].tobytes()
        (tmp_path / "source").write_bytes(source := PLACES[place](hidden))
        assert hidden in unpacked(tmp_path / "source")
        content, notes = written(source, tmp_path)
        assert hidden[-300:] not in content and RIGHTS in content and len(notes) == 1, form


def with_text(text):
    texts = PngImagePlugin.PngInfo()
    texts.add_text("Copyright", RIGHTS)
    texts.add_text("editor", text)
    return encoded("PNG", pnginfo=texts)


def in_base64(content):
    return base64.b64encode(content).decode()


ENCODINGS = {
    "escaped JSON": lambda file: json.dumps({"src": in_base64(file)}).replace("/", "\\/"),
    "percent-encoded XML": lambda file: quote(f'<img src="data:,{in_base64(file)}"/>', safe=""),
    "percent-encoded bytes": quote,
    "URL-safe base64": lambda file: base64.urlsafe_b64encode(file).decode(),
    "base64 twice": lambda file: in_base64(base64.b64encode(file)),
    "base32": lambda file: base64.b32encode(file).decode(),
    "base85": lambda file: base64.b85encode(file).decode(),
    "Ascii85 in lines": lambda file: base64.a85encode(file, wrapcol=72).decode(),
    "reversed": lambda file: in_base64(file[::-1]),
    "a list of bytes": lambda file: json.dumps(list(file)),
    "spaced hex": lambda file: file.hex(" "),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_picture_is_dropped_however_it_is_encoded(encoding, tmp_path):
    text = ENCODINGS[encoding](PREVIEWS["JPEG"])
    content, notes = written(with_text(text), tmp_path)
    assert text[-300:].encode() not in content and RIGHTS in content and "editor" in notes[0]
    content, notes = written(encoded("JPEG", xmp=f"<a>{escape(text)}</a>".encode()), tmp_path)
    assert escape(text)[-400:-100].encode() not in content and "XMP" in notes[0]


NOISE = np.random.default_rng(1).bytes(3000)
CHINESE = "".join(chr(0x4E00 + 61 * each) for each in NOISE)
WORDS = minutes(1, 14)
LONG_TEXTS = {
    "caption": WORDS,
    "caption in base64": in_base64(WORDS.encode()),
    "percent-encoded caption": quote(WORDS),
    "Chinese in JSON": json.dumps({"caption": CHINESE}),
    "links": "\n".join(
        f"https://example.org/licence/{NOISE[n : n + 12].hex()}" for n in range(300)
    ),
    "settings": json.dumps({f"k{n}": n / 7 for n in range(900)}, separators=(",", ":")),
    "curve": ", ".join(map(str, range(256))) * 3,
    "histogram": "|".join(str(each * 37) for each in NOISE),
    "colour profile": in_base64(profile(NOISE)),
    "ImageMagick's EXIF": "\nexif\n3100\n" + exif(ExifTags.Base.MakerNote, NOISE).hex("\n", -36),
}


@pytest.mark.parametrize("kind", LONG_TEXTS)
def test_long_text_that_is_no_picture_stays(kind, tmp_path):
    content, notes = written(with_text(LONG_TEXTS[kind]), tmp_path)
    assert LONG_TEXTS[kind].encode() in content and not notes


def test_edit_settings_stay_in_xmp():
    table = escape(base64.b85encode(NOISE).decode())
    packet = f'<a crs:Table_0F="{table}"><darktable:params>{NOISE.hex()}</darktable:params></a>'
    assert previews.without_pictures(packet.encode()) == packet.encode()


def test_a_converted_copy_is_clean_too(tmp_path):
    content, notes = written(PLACES["JPEG's XMP"](PREVIEWS["JPEG"]), tmp_path, "PNG")
    assert PREVIEWS["JPEG"] not in content and RIGHTS in content
    assert "XMP" in notes[0] and "As PNG" in notes[1]


def test_a_colour_profile_loses_only_a_tag_that_holds_a_picture(tmp_path):
    source = encoded("JPEG", icc_profile=(icc := profile(PREVIEWS["JPEG"])))
    content, notes = written(source, tmp_path)
    assert PREVIEWS["JPEG"] not in content and icc.removesuffix(PREVIEWS["JPEG"]) in content
    assert "prvw" in notes[0]


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_plain_metadata_stays_with_no_note(form, tmp_path):
    settings = np.random.default_rng(0).bytes(9000)
    source = encoded(form, exif=exif(ExifTags.Base.MakerNote, settings))
    content, notes = written(source, tmp_path)
    assert settings in content and RIGHTS in content and not notes


@given(
    st.text(max_size=4000), st.sampled_from(["utf-8", "utf-16"]), st.sampled_from(list(PREVIEWS))
)
def test_xml_loses_its_picture_and_nothing_else(text, codec, form):
    picture = base64.encodebytes(PREVIEWS[form]).decode().strip()
    before, after = (f"<a>{text}</a><b>{each}</b>".encode(codec) for each in (picture, ""))
    assert previews.without_pictures(before) == after == previews.without_pictures(after)


def test_a_scenes_tags_and_sidecars_lose_their_previews(vault, tmp_path):
    text = base64.b64encode(PREVIEWS["JPEG"]).decode()
    source = pictures.save_scene(
        tmp_path / "s.tif", pictures.bands(), lambda s: s.update_tags(QUICKLOOK=text, SENSOR="OLI")
    )
    sidecar = "<metadata><Sensor>OLI</Sensor><Thumbnail>{}</Thumbnail></metadata>"
    (tmp_path / "s.tif.xml").write_text(sidecar.format(text))
    (made,) = vault.mark(source, "acme", out=tmp_path / "out" / "{to}.tif")
    assert PREVIEWS["JPEG"] not in unpacked(tmp_path / "out")
    assert (tmp_path / "out" / "acme.tif.xml").read_text() == sidecar.format("")
    assert (tmp_path / "s.tif.xml").read_text() == sidecar.format(text)
    with rasterio.open(made.output) as copy:
        assert copy.tags()["SENSOR"] == "OLI"
    assert all(each in " ".join(made.notes) for each in ("QUICKLOOK", "s.tif.xml"))
