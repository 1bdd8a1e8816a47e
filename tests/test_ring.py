"""The ring's arithmetic, with no vault."""

import cv2
import numpy as np
import pictures
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ownmark.datasets import edits
from ownmark.keys import Key
from ownmark.media.brightness import Grey
from ownmark.media.photos.photo import Photo
from ownmark.schemes.ring import ellipse, reading, search, training, views
from ownmark.schemes.ring.photos import PhotoMarker
from ownmark.schemes.ring.template import (
    RADIUS,
    TILE,
    Pattern,
    Template,
    decode_address,
    encode_address,
)
from ownmark.significance import nc, score_bound

KEY = Key(bytes(range(32)))
TEMPLATE = Template.draw(KEY)
PATTERN = Pattern(TEMPLATE, TEMPLATE.test_bits(KEY), b"12345")
MARKED = PhotoMarker(Photo(pictures.photo(3))).marked(PATTERN)


@given(st.binary(min_size=5, max_size=5))
def test_an_address_decodes_through_noise_as_strong_as_itself(address):
    code = encode_address(address)
    assert decode_address(code + np.random.default_rng(0).normal(size=len(code))) == address


@given(st.binary(min_size=32, max_size=32))
@settings(max_examples=10)
def test_any_key_gives_a_ring_of_distinct_peaks_and_a_pattern_of_unit_power(secret):
    template = Template.draw(Key(secret))
    assert np.abs(np.hypot(*template.peaks.T) - RADIUS * TILE).max() < 1
    assert len(np.unique(template.peaks, axis=0)) == 16
    field = Pattern(template, template.test_bits(KEY), b"12345").window(0, 0, 512, 512)
    assert field.std() == pytest.approx(1, abs=0.03) and abs(field.mean()) < 1e-4


@given(st.integers(0, 40_000), st.integers(0, 40_000), st.integers(1, 300), st.integers(1, 300))
def test_windows_of_the_pattern_join_up(left, top, across, down):
    whole = PATTERN.window(left, top, 300 + across, 300 + down)
    assert (PATTERN.window(left + across, top + down, 300, 300) == whole[down:, across:]).all()


def test_folding_the_plane_leaves_the_ring_and_not_the_chips():
    for period in (256, 1024):
        count = 4096 // period
        tile = PATTERN.window(0, 0, 4096, 4096).reshape(count, period, count, period).mean((0, 2))
        ring = np.tile(TEMPLATE.ring, (period // 256,) * 2)
        assert np.corrcoef(tile.ravel(), ring.ravel())[0, 1] > 0.9


@given(st.floats(-180, 180), st.floats(0.6, 1.8), st.booleans())
@settings(max_examples=12)
def test_any_turn_size_and_mirroring_is_undone_and_reported(degrees, scale, mirrored):
    suspect = edits.resize(edits.rotate(MARKED[:, ::-1] if mirrored else MARKED, degrees), scale)
    found = next(reading.readings(Grey.of(suspect), TEMPLATE))
    assert score_bound(PATTERN.test_bits, found.chips.test) < -20
    geometry = reading.geometry(found.done)
    assert (geometry["rotation"] - degrees + 180) % 360 - 180 == pytest.approx(0, abs=0.3)
    assert geometry["scale"] == pytest.approx(scale, rel=0.01) and geometry["mirrored"] == mirrored


@pytest.mark.parametrize("finder", [search.by_peaks, ellipse.by_ellipse], ids=lambda f: f.__name__)
def test_each_finder_alone_undoes_an_affine_map(finder):
    view = next(views.searched(Grey.of(edits.affine(MARKED, [[1.2, 0.3], [-0.1, 0.9]]))))
    found = next(reading.realigned(view, TEMPLATE, [finder]))
    assert score_bound(PATTERN.test_bits, found.chips.test) < -20


def test_a_resize_out_of_proportion_is_undone_by_its_own_finder():
    view = next(views.searched(Grey.of(cv2.resize(MARKED[:, ::-1], (400, 610)))))
    found = next(reading.realigned(view, TEMPLATE, [search.by_width_and_height]))
    assert score_bound(PATTERN.test_bits, found.chips.test) < -20


def test_an_ellipse_is_fitted_through_its_points_and_past_strays():
    shape, angles = np.array([[0.2, 0.03], [0.03, 0.12]]), np.linspace(0, 3, 12)
    points = np.stack([np.cos(angles), np.sin(angles)], 1) @ shape
    points = np.concatenate([points, [(0.01, 0.3), (0.3, 0.3), (0.05, 0.02)]])
    assert ellipse.fit_ellipse(points, np.ones(15)) == pytest.approx(shape)


def test_the_unet_can_be_trained_and_saved(tmp_path):
    network = training.train(spectra=8, epochs=20)
    training.save(network, tmp_path / "unet.onnx")
    assert network.last.weight.abs().max() > 0
    assert b"site-packages" not in (tmp_path / "unet.onnx").read_bytes()


def test_the_bound_holds_for_other_recipients():
    scores = next(reading.readings(Grey.of(MARKED), TEMPLATE)).chips.test
    others = np.array([TEMPLATE.test_bits(KEY.derive(number)) for number in range(20_000)])
    assert 0 < (score_bound(others, scores) < -2).mean() < 1e-2


def test_a_sky_changes_less_than_what_is_below_it():
    source = pictures.photo(3)
    change = (MARKED.astype(float) - source)[..., 1]
    calm = cv2.blur(np.abs(cv2.Laplacian(source[..., 1], cv2.CV_32F)), (31, 31)) < 2
    assert calm.mean() > 0.02 and change[calm].std() < min(1, 0.6 * change[~calm].std())


def test_nc_is_the_papers():
    ours = np.array([1, 1, -1, -1, 1, -1])
    assert nc(ours, ours * 0.3) == 1
    assert nc(ours, np.ones(6)) == pytest.approx(3 / np.sqrt(3 * 6))
