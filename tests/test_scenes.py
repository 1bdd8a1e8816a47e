"""A copy of a scene is the same raster, with its data a little changed and nothing else."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rasterio.warp
from nets import named
from pictures import bands, psnr, read_scene, save_scene
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC

from ownmark.datasets import edits
from ownmark.errors import DataError, OutputError, UsageError

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(scope="module")
def vault(new_vault):
    return new_vault()


def marked(vault, source, **options):
    (copy,) = vault.mark(source, "acme", out=source.parent / "out" / "{file}", **options)
    assert [match.copy for match in vault.verify(copy.output).matches] == [copy.copy]
    return copy


def stretched(values):
    low, high = np.percentile(values[values > 0], (2, 98))
    return np.uint8(((values - low) / (high - low)).clip(0, 1) * 255)


@pytest.mark.parametrize(
    ("dtype", "count", "nodata"),
    [
        ("uint8", 3, None),
        ("uint8", 1, 255),
        ("uint8", 2, 120),
        ("uint16", 7, 0),
        ("int16", 1, -9999),
        ("uint32", 1, None),
        ("float32", 2, np.nan),
        ("float32", 1, -3.4028234663852886e38),
        ("float64", 1, None),
    ],
)
def test_data_changes_a_little_and_no_data_not_at_all(vault, tmp_path, dtype, count, nodata):
    before = bands(count=count, dtype=dtype)
    if nodata is not None:
        before[before == 0] = nodata
    copy = marked(vault, save_scene(tmp_path / "s.tif", before, nodata=nodata))
    after = read_scene(copy.output)

    def valid(values):
        return np.isfinite(values) & (values != (nodata or 0))

    assert after.dtype == before.dtype and (valid(after) == valid(before)).all()
    assert np.array_equal(after[~valid(before)], before[~valid(before)], equal_nan=True)
    for number, (old, new) in enumerate(zip(before, after, strict=True), 1):
        old, new = old[valid(old)].astype(float), new[valid(new)].astype(float)
        drift = new.mean() / old.mean() - 1
        assert copy.quality[f"band_{number}_mean_change"] == pytest.approx(drift, abs=1e-6)
        assert copy.quality[f"band_{number}_max_change"] == pytest.approx(
            abs(new - old).max(), 1e-3
        )
        assert (
            abs(drift) < 1e-3 and 47 < psnr(old, new, 255 if dtype == "uint8" else np.ptp(old)) < 53
        )


def facts(path):
    with rasterio.open(path) as scene:
        names = "profile", "descriptions", "units", "scales", "offsets", "colorinterp"
        found = {name: getattr(scene, name) for name in names}
        points, crs = scene.gcps
        found["gcps"] = [(p.row, p.col, p.x, p.y) for p in points], crs
        found["rpcs"] = scene.rpcs and scene.rpcs.to_dict()
        found["tags"] = [scene.tags(n) for n in (0, *scene.indexes)], scene.tags(ns="VENDOR")
        found["structure"] = scene.tags(ns="IMAGE_STRUCTURE").get("PREDICTOR"), scene.overviews(1)
        found["masks"] = scene.mask_flag_enums, scene.read_masks().sum()
        return found


def annotate(scene):
    scene.update_tags(SENSOR="OLI", TIFFTAG_COPYRIGHT="© the vendor")
    scene.update_tags(2, WAVELENGTH="0.56")
    scene.update_tags(ns="VENDOR", ORDER="4711")
    scene.descriptions, scene.units = ("red", "green", "blue"), ("W", "W", "W")
    scene.scales, scene.offsets = (2e-5,) * 3, (-0.1,) * 3


POINTS = [GroundControlPoint(r, c, 10 + c / 1e4, 50 - r / 1e4) for r in (0, 600) for c in (0, 600)]
ONES = [1.0] + [0.0] * 19
KINDS = {
    "tags": {"describe": annotate, "compress": "lzw", "predictor": 2, "interleave": "band"},
    "tiles": {"tiled": True, "blockxsize": 128, "blockysize": 128, "compress": "zstd"},
    "control points": {"gcps": POINTS, "crs": "EPSG:4326", "transform": None},
    "rpcs": {
        "rpcs": RPC(0, 1, 50, 1, ONES, ONES, 300, 300, 10, 1, ONES, ONES, 300, 300, 1, 1),
        "crs": None,
        "transform": None,
    },
    "overviews": {"describe": lambda scene: scene.build_overviews([2, 4]), "compress": "deflate"},
    "one strip": {"blockysize": 600, "compress": "deflate"},
}


@pytest.mark.parametrize("kind", KINDS)
def test_all_but_the_values_is_kept(vault, tmp_path, kind):
    source = save_scene(tmp_path / "s.tif", bands(), **KINDS[kind])
    assert facts(marked(vault, source).output) == facts(source)


@pytest.mark.parametrize("kind", ["mask", "alpha"])
def test_masked_pixels_are_untouched_and_stay_masked(vault, tmp_path, kind):
    before, mask = bands(count=3 + (kind == "alpha"), dtype="uint8"), np.full((600, 600), 255, "u1")
    mask[400:, 400:] = 0
    before[3:] = mask
    options = {"describe": lambda scene: scene.write_mask(mask)} if kind == "mask" else {}
    source = save_scene(tmp_path / "s.tif", before, **options)
    out = marked(vault, source).output
    assert (read_scene(out)[:, 400:, 400:] == before[:, 400:, 400:]).all()
    assert (read_scene(out)[3:] == before[3:]).all() and facts(out) == facts(source)


def test_a_cog_stays_one_and_its_overviews_are_marked(vault, tmp_path):
    plain = save_scene(tmp_path / "plain.tif", bands(side=1100), nodata=0)
    rasterio.shutil.copy(plain, tmp_path / "s.tif", driver="COG", compress="deflate", blocksize=256)
    out = marked(vault, tmp_path / "s.tif").output
    assert facts(out) == facts(tmp_path / "s.tif")
    with rasterio.open(out) as scene:
        assert scene.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        levels = [None, *range(len(scene.overviews(1)))]
        directories, blocks = (
            [int(scene.get_tag_item(item, "TIFF", 1, level)) for level in levels]
            for item in ("IFD_OFFSET", "BLOCK_OFFSET_0_0")
        )
        assert directories == sorted(directories) and max(directories) < min(blocks)
        assert blocks == sorted(blocks, reverse=True)
    with rasterio.open(out, overview_level=0) as half:
        assert named(vault.verify(half.read())) == ["acme"]


def test_bands_spares_a_quality_band(vault, tmp_path):
    before = bands(count=4)
    before[3] = (before[3] > 9000) * 2720
    source = save_scene(tmp_path / "s.tif", before)
    source_with_flags = before.copy()
    source_with_flags[3] += 1
    save_scene(source, source_with_flags)
    with pytest.raises(DataError, match=r"band 4 holds classes.*--bands 1,2,3"):
        marked(vault, source)
    after = read_scene(marked(vault, source, bands="1, 2-3").output)
    assert (after != source_with_flags).any((1, 2)).tolist() == [True, True, True, False]


@pytest.mark.parametrize(("dtype", "most"), [("uint8", 1), ("uint16", 30.5), ("float32", 0.003)])
def test_max_change_caps_every_value(vault, tmp_path, dtype, most):
    before = bands(dtype=dtype)
    after = read_scene(
        marked(vault, save_scene(tmp_path / "s.tif", before), max_change=most).output
    )
    assert 0.9 * most < np.abs(after.astype(float) - before).max() <= most


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bands": "9"}, "no band 9"),
        ({"bands": "red"}, "band numbers"),
        ({"max_change": 0.5}, "no change"),
    ],
)
def test_bad_options_are_named(vault, tmp_path, options, cause):
    with pytest.raises(UsageError, match=cause):
        marked(vault, save_scene(tmp_path / "s.tif", bands()), **options)


@pytest.mark.parametrize("kind", ["few values", "colour table"])
def test_a_raster_of_classes_is_refused(vault, tmp_path, kind):
    values = bands(count=1, dtype="uint8")
    colours = {n: (n, n, 255 - n, 255) for n in range(256)}
    if kind == "few values":
        source = save_scene(tmp_path / "s.tif", values // 40)
    else:
        source = save_scene(tmp_path / "s.tif", values, lambda s: s.write_colormap(1, colours))
        assert facts(source)["colorinterp"] == (ColorInterp.palette,)
    with pytest.raises(DataError, match="holds classes"):
        marked(vault, source)


def test_jpeg_2000_is_read_and_becomes_a_geotiff(vault, tmp_path):
    options = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}
    out = marked(vault, save_scene(tmp_path / "s.jp2", bands(), **options)).output
    assert out.endswith("out/s.tif") and facts(out)["profile"]["crs"] == "EPSG:32633"
    assert named(vault.verify(save_scene(tmp_path / "leak.jp2", read_scene(out), **options))) == [
        "acme"
    ]


def test_sidecars_are_carried_over_but_not_overviews(vault, tmp_path):
    source = save_scene(tmp_path / "s.tif", bands(), crs=None, transform=None)
    (tmp_path / "s.tfw").write_text("30\n0\n0\n-30\n500015\n5299985\n")
    (tmp_path / "s.tif.aux.xml").write_text("<PAMDataset/>")
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(source, "r+") as scene:
        scene.build_overviews([2])
    assert (tmp_path / "s.tif.ovr").exists()
    vault.mark(source, "acme", out=tmp_path / "out" / "{to}.tif")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "acme.tfw",
        "acme.tif",
        "acme.tif.aux.xml",
    ]
    (tmp_path / "out" / "acme.tif").unlink()
    (tmp_path / "out" / "acme.tfw").write_text("somebody's")
    with pytest.raises(OutputError, match="already exists"):
        vault.mark(source, "acme", out=tmp_path / "out" / "{to}.tif")


@pytest.fixture(scope="module")
def sold(vault, tmp_path_factory):
    source = save_scene(tmp_path_factory.mktemp("sold") / "s.tif", bands(5, 3400), tiled=True)
    return source, Path(marked(vault, source).output)


def test_a_chip_of_one_band_stretched_to_a_jpeg_is_traced(vault, sold):
    chip = edits.jpeg(stretched(read_scene(sold[1])[1, 2701:3213, 1903:2415]), 75)
    finding = vault.verify(chip)
    assert named(finding) == ["acme"] and finding.scores["likeness"] > 0.5


def test_a_scene_reprojected_to_web_mercator_is_traced(vault, sold, tmp_path):
    with rasterio.open(sold[1]) as scene:
        place = {"src_transform": scene.transform, "src_crs": scene.crs, "dst_crs": "EPSG:3857"}
        warped, _ = rasterio.warp.reproject(scene.read(), **place)
    assert named(vault.verify(save_scene(tmp_path / "leak.tif", warped))) == ["acme"]


def test_the_original_finds_a_small_chip_in_a_large_scene(vault, sold):
    chip = edits.rotate(stretched(read_scene(sold[1])[0, 1500:1660, 700:860]), 30)
    assert named(vault.verify(chip, original=sold[0])) == ["acme"]


def test_a_truncated_scene_is_named(vault, sold, tmp_path):
    (tmp_path / "cut.tif").write_bytes(sold[0].read_bytes()[:500_000])
    for call in (vault.verify, lambda path: marked(vault, path)):
        with pytest.raises(DataError, match=r"cut\.tif is corrupt"):
            call(tmp_path / "cut.tif")
    assert list(tmp_path.iterdir()) == [tmp_path / "cut.tif"]


def test_a_scene_past_the_limit_is_refused_by_its_header(vault, sold, tmp_path):
    huge = {"width": 300_000, "height": 300_000, "count": 1, "dtype": "uint8", "crs": "EPSG:4326"}
    blocks = {"tiled": True, "blockxsize": 4096, "blockysize": 4096, "sparse_ok": True}
    rasterio.open(tmp_path / "huge.tif", "w", "GTiff", **huge, **blocks).close()
    with pytest.raises(DataError, match="past the limit"):
        vault.verify(tmp_path / "huge.tif")


def test_a_suspect_makes_gdal_open_no_other_file(vault, sold, tmp_path):
    """The other files are pipes, so that opening one for reading is noticed."""
    pipes = [tmp_path / f"s{ending}" for ending in (".tif.ovr", ".tif.msk", ".tif.aux.xml", ".tfw")]
    pipes.append(tmp_path / "elsewhere.tif")
    pointing = save_scene(
        tmp_path / "pointing.tif",
        bands(),
        lambda scene: scene.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(pipes[-1])),
    )
    plain = save_scene(tmp_path / "s.tif", bands(9))
    source = f"<SimpleSource><SourceFilename>{pipes[-1]}</SourceFilename></SimpleSource>"
    virtual = f'<VRTDataset rasterXSize="600" rasterYSize="600"><VRTRasterBand>{source}'
    (tmp_path / "virtual.tif").write_text(f"{virtual}</VRTRasterBand></VRTDataset>")
    opened, done = [], threading.Event()

    def watch():
        while not done.wait(0.005):
            for pipe in pipes:
                try:
                    os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
                    opened.append(pipe)
                except OSError:
                    continue  # nobody is reading it

    for pipe in pipes:
        os.mkfifo(pipe)
    threading.Thread(target=watch, daemon=True).start()
    try:
        assert vault.verify(plain).verdict == "no-match"
        with pytest.raises(DataError, match="points to another file"):
            vault.verify(pointing)
        with pytest.raises(DataError, match="not an image"):
            vault.verify(tmp_path / "virtual.tif")
    finally:
        done.set()
    assert opened == []


def test_every_real_scene_is_marked_and_traced(vault, shared_data, tmp_path):
    for source in (shared_data / "scenes").glob("*.tif"):
        (copy,) = vault.mark(source, "acme", out=tmp_path / "{file}")
        assert [match.copy for match in vault.verify(copy.output).matches] == [copy.copy]
        assert facts(copy.output) == facts(source)
        # This one is small and all fine texture. It reads back only at a higher strength.
        assert copy.quality["psnr"] > (39 if source.name.startswith("rocky") else 47)
