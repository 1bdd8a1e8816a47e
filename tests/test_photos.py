"""A copy is the source's kind of file, displays as it did, and hides no unmarked picture."""

import io
import struct
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from nets import named
from pictures import photo, psnr, save, shown
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from test_images import dicom

from ownmark import IncompleteError, OwnmarkError
from ownmark.datasets import edits
from ownmark.errors import DataError, OutputError, UsageError

PIXELS = photo(3, 400, 320)
ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ALPHA = np.tile(np.linspace(90, 255, 400).astype(np.uint8), (320, 1))


@pytest.fixture(scope="module")
def vault(new_vault):
    return new_vault()


def marked(vault, source, suffix=None):
    out = source.with_name(f"copy{suffix or source.suffix}")
    (copy,) = vault.mark(source, "acme", out=out)
    assert [match.copy for match in vault.verify(out).matches] == [copy.copy]
    return out


def exif(orientation=1):
    tags = Image.Exif()
    tags.update({ExifTags.Base.Orientation: orientation, ExifTags.Base.Artist: "The owner"})
    tags[ExifTags.IFD.Exif] = {ExifTags.Base.LensModel: "50 mm"}
    return tags


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("saved_as", [None, ".JPEG", ".png", ".webp", ".tiff"])
def test_profile_and_exif_are_kept_in_any_format(vault, tmp_path, suffix, saved_as):
    source = save(tmp_path / f"s{suffix}", PIXELS, icc_profile=ICC, exif=exif(6).tobytes())
    out = marked(vault, source, saved_as)
    tags = Image.open(out).getexif()
    assert Image.open(out).info["icc_profile"] == ICC and tags[ExifTags.Base.Artist] == "The owner"
    assert tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.LensModel] == "50 mm"
    assert Image.open(out).format == Image.registered_extensions()[out.suffix.lower()]
    assert psnr(shown(out), shown(source)) > 30


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photo_is_marked_as_it_is_displayed(vault, tmp_path, orientation):
    out = marked(vault, save(tmp_path / "s.jpg", PIXELS, exif=exif(orientation), quality=90))
    scores = vault.verify(shown(out)).scores
    assert (scores["rotation"], scores["mirrored"]) == (0, 0)


@pytest.mark.parametrize(
    "options",
    [{"quality": 60}, {"quality": 75, "progressive": True}, {"quality": 97, "subsampling": 0}],
    ids=str,
)
def test_a_jpeg_keeps_its_quality_and_rough_size(vault, tmp_path, options):
    source = save(tmp_path / "s.jpg", PIXELS, optimize=True, **options)
    out = marked(vault, source)
    before, after = Image.open(source), Image.open(out)
    assert (after.quantization, after.layer) == (before.quantization, before.layer)
    assert ("progressive" in after.info) == ("progressive" in options)
    assert 0.9 < out.stat().st_size / source.stat().st_size < 1.15
    assert psnr(shown(out), shown(source)) > 35


def test_no_unmarked_picture_stays_inside_a_jpeg(vault, tmp_path):
    small = io.BytesIO()
    Image.fromarray(PIXELS[::4, ::4]).save(small, "JPEG")
    hidden = small.getvalue()
    # An empty first directory, then a second that points to a thumbnail.
    tiff = b"II*\0" + struct.pack("<IHIH", 8, 0, 14, 2)
    tiff += struct.pack("<HHIIHHIII", 513, 4, 1, 44, 514, 4, 1, len(hidden), 0) + hidden
    resources = b"Photoshop 3.0\x00"
    for number, body in ((0x040C, hidden), (0x0404, b"\x1c\x02\x74\x00\x03(c)")):
        resources += (
            b"8BIM" + struct.pack(">HHI", number, 0, len(body)) + body + bytes(len(body) % 2)
        )
    source = save(
        tmp_path / "s.jpg",
        PIXELS,
        exif=b"Exif\0\0" + tiff,
        xmp=b"<x><dc:rights>ours</dc:rights><xmp:Thumbnails>/9j/4AAQ</xmp:Thumbnails></x>",
        extra=b"\xff\xed" + struct.pack(">H", len(resources) + 2) + resources,
    )
    source.write_bytes(source.read_bytes() + hidden)  # as a second frame follows the first
    assert source.read_bytes().count(b"\xff\xd8\xff") == 4
    content = marked(vault, source).read_bytes()
    assert content.count(b"\xff\xd8\xff") == 1 and b"/9j/" not in content
    assert b"<dc:rights>ours" in content and b"\x03(c)" in content


def test_a_cmyk_jpeg_stays_cmyk(vault, tmp_path):
    Image.fromarray(PIXELS).convert("CMYK").save(tmp_path / "s.jpg", quality=92)
    copy = Image.open(marked(vault, tmp_path / "s.jpg"))
    assert copy.mode == "CMYK" and psnr(np.asarray(copy.convert("RGB")), PIXELS) > 35
    assert named(vault.verify(copy.convert("RGB"))) == ["acme"]


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGBA", ".png"), ("LA", ".png"), ("P", ".png"), ("RGBA", ".webp"), ("RGBA", ".tif")],
)
def test_alpha_is_identical_and_the_mark_reads_on_white(vault, tmp_path, mode, suffix):
    picture = Image.fromarray(np.dstack([PIXELS, ALPHA]))
    (picture.quantize() if mode == "P" else picture.convert(mode)).save(tmp_path / f"s{suffix}")
    source, copy = (
        Image.open(tmp_path / f"s{suffix}"),
        Image.open(marked(vault, tmp_path / f"s{suffix}")),
    )
    assert copy.mode == {"P": "RGBA"}.get(mode, mode)
    assert copy.getchannel("A").tobytes() == source.convert("RGBA").getchannel("A").tobytes()
    flat = Image.alpha_composite(Image.new("RGBA", copy.size, "white"), copy.convert("RGBA"))
    assert named(vault.verify(flat.convert("RGB"))) == ["acme"]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("kind", ["grey", "16-bit grey", "12 bits in 16", "16-bit RGB"])
def test_mode_and_depth_are_kept(vault, tmp_path, kind, suffix):
    pixels = PIXELS if "RGB" in kind else PIXELS[..., 1].copy()
    scale = {"grey": 1, "12 bits in 16": 16}.get(kind, 257)
    pixels = pixels if scale == 1 else pixels.astype(np.uint16) * scale
    imagecodecs.imwrite(tmp_path / f"s{suffix}", pixels)
    after = imagecodecs.imread(marked(vault, tmp_path / f"s{suffix}"))
    assert (after.shape, after.dtype) == (pixels.shape, pixels.dtype)
    assert 40 < psnr(after, pixels, 255 * scale) < 50 and after.max() <= 255 * scale


def test_lossless_files_keep_their_kind_and_text(vault, tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("Copyright", "ours")
    after = Image.open(
        marked(vault, save(tmp_path / "s.png", PIXELS, pnginfo=text, dpi=(300, 300)))
    )
    assert after.text == {"Copyright": "ours"} and round(after.info["dpi"][0]) == 300
    assert b"VP8L" in marked(vault, save(tmp_path / "s.webp", PIXELS, lossless=True)).read_bytes()
    with tifffile.TiffWriter(tmp_path / "s.tif") as file:
        file.write(PIXELS, compression="lzw")
        file.write(PIXELS[::2, ::2], subfiletype=1)
    with tifffile.TiffFile(marked(vault, tmp_path / "s.tif")) as file:
        assert len(file.pages) == 1 and file.pages[0].compression == tifffile.COMPRESSION.LZW


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_a_dicom_copy_is_a_new_derived_instance(vault, tmp_path, kind):
    values = PIXELS[..., 1].astype(np.uint16) * 15 + 9
    values[:40] = 0
    icon = [pydicom.Dataset()]
    tags = {"ImageType": ["ORIGINAL", "PRIMARY"], "PatientID": "42", "IconImageSequence": icon}
    source = tmp_path / "IM0001"
    source.write_bytes(dicom(values, 12, kind, **tags))
    before = pydicom.dcmread(source)
    before.add_new("PixelPaddingValue", "US", 0)
    before.save_as(source)

    after = pydicom.dcmread(marked(vault, source, ".dcm"))
    assert after.ImageType == ["DERIVED", "PRIMARY"] and "IconImageSequence" not in after
    assert (
        before.SOPInstanceUID != after.SOPInstanceUID == after.file_meta.MediaStorageSOPInstanceUID
    )
    assert (after.PatientID, after.BitsStored, after.PhotometricInterpretation) == ("42", 12, kind)
    assert ((after.pixel_array == 0) == (values == 0)).all()
    exported = np.uint8(after.pixel_array / 16)
    assert named(vault.verify(255 - exported if kind == "MONOCHROME1" else exported)) == ["acme"]


def text_page():
    page = np.full((600, 500), 255, np.uint8)
    for line in range(30, 600, 22):
        cv2.putText(page, f"{line * 7919} quick brown foxes jump over it", (9, line), 0, 0.6, 0)
    return page


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("shade", [255, 0, 128, "text"])
def test_a_blank_or_text_page_is_traceable(vault, tmp_path, shade, suffix):
    pixels = text_page() if shade == "text" else np.full((300, 300, 3), shade, np.uint8)
    assert psnr(shown(marked(vault, save(tmp_path / f"s{suffix}", pixels))), pixels) > 30


@pytest.mark.parametrize("size", [(509, 511), (256, 256), (128, 128), (2000, 130)], ids=str)
def test_odd_and_small_sizes_are_traceable(vault, tmp_path, size):
    pixels = photo(1, 2000, 512)[: size[1], : size[0]]
    assert shown(marked(vault, save(tmp_path / "s.png", pixels))).shape == pixels.shape


@pytest.mark.parametrize("size", [(1, 1), (127, 900)], ids=str)
def test_a_tiny_picture_is_told_the_least_size(vault, tmp_path, size):
    with pytest.raises(DataError, match="least size is 128x128"):
        vault.mark(save(tmp_path / "s.png", np.zeros(size, np.uint8)), out=tmp_path / "c.png")


def test_a_copy_that_would_not_read_is_never_written(vault, tmp_path):
    static = edits.noise(np.full((128, 128), 128, np.uint8), 80)
    with pytest.raises(IncompleteError, match="does not read back"):
        vault.mark(save(tmp_path / "s.png", static), out=tmp_path / "c.png")
    assert [path.name for path in tmp_path.iterdir()] == ["s.png"]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_truncated_file_is_named(studio, tmp_path, suffix, kept):
    source = save(tmp_path / f"cut{suffix}", PIXELS)
    source.write_bytes(source.read_bytes()[: int(kept * source.stat().st_size)])
    for call in (studio.vault.verify, lambda path: studio.vault.mark(path, out=tmp_path / "c.png")):
        with pytest.raises(DataError, match=f"cut{suffix} is corrupt"):
            call(source)


def test_a_picture_past_the_limit_is_refused_by_its_header(studio, tmp_path):
    for side in (13300, 20000):
        Image.new("1", (side, side)).save(tmp_path / "huge.png")
        with pytest.raises(DataError, match="limit"):
            studio.vault.verify(tmp_path / "huge.png")


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"out": "s.png/c.png"}, OutputError, "not a writable folder"),
        ({"out": "s.png", "force": True}, OutputError, "is the source"),
        ({"out": "c.jpg"}, OutputError, "transparency"),
        ({"out": "c.heic"}, UsageError, "End --out in .jpg"),
        ({"out": "models:/photo"}, UsageError, "names no format"),
        ({"scheme": "trigger"}, UsageError, "not for images"),
        ({"data": "xrays"}, UsageError, "--data is not for images"),
        ({"bands": "1"}, UsageError, "for scenes"),
    ],
)
def test_a_bad_request_is_named_and_writes_nothing(
    vault, tmp_path, monkeypatch, options, error, cause
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=cause):
        vault.mark(save(Path("s.png"), np.dstack([PIXELS, ALPHA])), **options)
    assert [path.name for path in tmp_path.iterdir()] == ["s.png"]


def test_every_real_format_is_marked_or_refused_with_its_cause(vault, shared_data, tmp_path):
    refused = {}
    for source in sorted((shared_data / "formats").glob("*/*")):
        try:
            (copy,) = vault.mark(source, "acme", out=tmp_path / source.parent.name / "{file}")
        except OwnmarkError as error:
            refused[source.name] = str(error)
        else:
            assert [match.copy for match in vault.verify(copy.output).matches] == [copy.copy]
    assert "transparent" in refused.pop("alpha.png") and "transparent" in refused.pop("alpha.webp")
    assert "3 pages" in refused.pop("three-pages-g4.tiff")
    assert all("least size" in why or "levels of grey" in why for why in refused.values()), refused
    assert len(refused) <= 22 and shown(tmp_path / "heic/iphone-12mp.jpg").shape == (4032, 3024, 3)
