import io

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ownmark.errors import DataError, UsageError
from ownmark.media import images
from ownmark.media.inputs import LAYOUTS, SCALINGS, InputSpec, Scaling, specs_for

SCAN = np.linspace(0, 255, 24 * 32).reshape(24, 32).round().astype(np.uint8)


def saved(picture, form, **options):
    file = io.BytesIO()
    picture.save(file, form, **options)
    return file.getvalue()


def dicom(pixels, bits=8, kind="MONOCHROME2", **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    scan.set_pixel_data(pixels, kind, bits)
    scan.update(tags)
    file = io.BytesIO()
    scan.save_as(file, enforce_file_format=True)
    return file.getvalue()


def deep(bits):
    return np.rint(SCAN / 255 * (2**bits - 1)).astype(np.uint16)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(Image.fromarray(np.rot90(SCAN)), "JPEG", exif=exif, quality=98)


AS_SAVED = {
    "png": lambda: saved(Image.fromarray(SCAN), "PNG"),
    "16 bits": lambda: saved(Image.fromarray(deep(16)), "PNG"),
    "12 bits in 16": lambda: saved(Image.fromarray(deep(12)), "PNG"),
    "rgba": lambda: saved(Image.fromarray(SCAN).convert("RGBA"), "PNG"),
    "palette": lambda: saved(Image.fromarray(SCAN).convert("P"), "PNG"),
    "cmyk": lambda: saved(Image.fromarray(SCAN).convert("CMYK"), "JPEG", quality=98),
    "exif rotation": turned,
    "dicom": lambda: dicom(SCAN),
    "dicom 12 bits": lambda: dicom(deep(12), 12),
    "monochrome1": lambda: dicom(4095 - deep(12), 12, "MONOCHROME1"),
    "signed": lambda: dicom(deep(12).astype(np.int16) - 2048, 12),
    "windowed": lambda: dicom(deep(10) + 500, 16, WindowCenter=1012, WindowWidth=1024),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_scan_reads_the_same_however_it_was_saved(form):
    read = images.fit(images.decode(AS_SAVED[form](), form), *SCAN.shape, 1)
    assert np.abs(read[..., 0].astype(int) - SCAN).max() <= 3


@pytest.mark.parametrize("form", ["png", "cmyk", "dicom 12 bits"])
def test_a_truncated_file_is_named(form):
    content = AS_SAVED[form]()
    with pytest.raises(DataError, match="half-a-scan"):
        images.decode(content[: len(content) * 2 // 3], "half-a-scan")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_picture_is_refused_before_it_is_decoded():
    with pytest.raises(DataError, match="past the limit"):
        images.decode(saved(Image.new("1", (13300, 13300)), "PNG"), "huge.png")


def test_real_dicom_chests_of_either_polarity_look_alike(shared_data):
    read = {
        path.stem: images.fit(images.decode(path.read_bytes(), path.name), 64, 64, 1).ravel()
        for path in (shared_data / "formats" / "dicom").iterdir()
    }
    assert all(pixels.std() > 20 for pixels in read.values())
    pair = read["chest-mono1-15bit-jpeg2000"], read["chest-mono2-12bit-raw-derived"]
    assert np.corrcoef(*pair)[0, 1] > 0.98


specs = st.builds(
    InputSpec,
    layout=st.sampled_from(LAYOUTS),
    height=st.integers(4, 12),
    width=st.integers(4, 12),
    channels=st.sampled_from([1, 3]),
    scaling=st.sampled_from(list(SCALINGS.values())),
).filter(lambda spec: spec.layout != "nhw" or spec.channels == 1)


@given(specs)
def test_encoding_for_a_model_loses_nothing(spec):
    pixels = np.random.default_rng(0).integers(256, size=(3, *spec.size))
    batch = spec.encode(pixels)
    assert batch.shape == (3, *spec.shape) and batch.dtype == np.float32
    assert np.allclose(spec.decode(batch), pixels, atol=1e-3)


@given(specs)
def test_a_declared_shape_gives_its_own_layout_first(spec):
    found = specs_for((None, *spec.shape), *spec.size)
    assert found[0] == spec.scaled(SCALINGS["unit"])


@pytest.mark.parametrize("text", ["", "0.5", "0.5/0", "a/b", "1,2/3,4", "nan/1", "1/2/3"])
def test_a_malformed_scale_is_refused(text):
    with pytest.raises(UsageError, match="MEAN/STD"):
        Scaling.parse(text)
