"""The RDWT scheme's parts, each against the mathematics that it stands for."""

import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from pictures import photo
from scipy import integrate, ndimage

from ownmark.errors import UsageError
from ownmark.keys import Key
from ownmark.schemes.rdwt import detector, model, moments, slots, wavelet
from ownmark.schemes.rdwt.embedding import pixel_change
from ownmark.schemes.rdwt.payload import CODED_BITS, Payload, check_message

KEY = Key(bytes(range(32)))
GREY = photo(3, 256, 256).mean(2, dtype=np.float32)
BLOCK = np.random.default_rng(0).normal(size=(8, 8))


def cauchy_rayleigh(count, gamma=1, seed=0):
    """(count, 2, 1): Rayleigh magnitudes that share one heavy-tailed scale."""
    random = np.random.default_rng(seed)
    return gamma * random.rayleigh(size=(count, 2, 1)) / np.abs(random.normal(size=(count, 1, 1)))


def test_the_bands_are_those_of_pywavelets_but_for_a_shift_and_sign():
    (_, theirs), _ = pywt.swt2(GREY, "db2", level=2)
    for ours, band in zip(wavelet.detail_bands(GREY), theirs, strict=False):
        shifts = (np.roll(band, (n, n), (0, 1)) for n in range(-6, 7))
        assert min(np.abs(np.abs(s) - np.abs(ours))[12:-12, 12:-12].max() for s in shifts) < 1e-2


def test_the_adjoint_is_the_transforms():
    random = np.random.default_rng(0)
    picture = np.pad(random.normal(size=(48, 48)), 8).astype(np.float32)
    values = random.normal(size=(8, 8, 2, 16)).astype(np.float32).view(np.complex64)
    forward = np.vdot(values, slots.transform(picture)).real
    assert forward == pytest.approx(np.vdot(slots.adjoint(values), picture), rel=1e-4)


def test_fast_moments_agree_with_direct_integration():
    y, x = np.mgrid[-1:1:1200j, -1:1:1200j]
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    disc = ndimage.map_coordinates(BLOCK, np.array([y, x]) * 4 + 3.5, order=1, mode="nearest")
    radial = {
        0: 1 / np.sqrt(radius),
        1: np.sqrt(2 / radius) * np.sin(2 * np.pi * radius),
        2: np.sqrt(2 / radius) * np.cos(2 * np.pi * radius),
    }
    direct = [
        (disc * radial[n] * np.exp(-1j * m * angle))[radius <= 1].sum()
        * (2 / 1199) ** 2
        / (2 * np.pi)
        for n, m in moments.ORDERS
    ]
    assert moments.fast_moments(BLOCK) == pytest.approx(direct, abs=0.005 * np.abs(direct).max())


@given(st.floats(0, 360))
def test_magnitudes_are_unchanged_by_rotation(degrees):
    def sampled(turn):
        y, x = np.mgrid[-1:1:128j, -1:1:128j]
        turned = (x + 1j * y) * np.exp(1j * np.radians(turn))
        return np.sin(4 * turned.real + 1) + np.cos(3 * turned.imag + 5 * turned.real**2)

    before, after = (np.abs(moments.fast_moments(sampled(turn))) for turn in (0, degrees))
    assert after == pytest.approx(before, abs=0.005 * before.max())


def test_a_blocks_magnitudes_are_unchanged_by_quarter_turns_and_mirroring():
    forms = [np.rot90(BLOCK, turns) for turns in range(4)] + [BLOCK[::-1]]
    magnitudes = np.abs(moments.moments_of(np.array(forms, np.float32).reshape(5, 64)))
    assert np.ptp(magnitudes, axis=0).max() < 1e-5


def test_the_density_has_the_stated_marginal_and_score():
    marginal, _ = integrate.quad(lambda other: model.density(1.7, other, 2), 0, np.inf)
    assert marginal == pytest.approx(model.marginal_density(1.7, 2))
    assert integrate.quad(model.marginal_density, 0, np.inf, args=(2,))[0] == pytest.approx(1)
    slope = np.log(model.density(1.7 + 1e-6, 0.4, 1) / model.density(1.7, 0.4, 1)) / 1e-6
    assert model.scaled_score(np.array([[1.7], [0.4]]))[0, 0] == pytest.approx(1.7 * slope, 1e-4)


@pytest.mark.parametrize("gamma", [5, 300])
def test_logarithmic_cumulants_recover_gamma(gamma):
    pairs = cauchy_rayleigh(64**2 * 8, gamma).astype(np.float32)
    assert model.fit(pairs) == pytest.approx(gamma, rel=0.03)
    local = model.fit_locally(pairs.reshape(64, 64, 8, 2).swapaxes(2, 3))
    assert np.median(local) == pytest.approx(gamma, rel=0.05)


def test_the_score_is_the_slope_of_the_log_likelihood():
    pairs, a1, signs = np.array([[1.3], [2.1]]), 1e-5, np.array([[1], [0]])

    def unmarked(shift):
        return detector.embed(pairs + shift * signs, -a1, signs)[:, 0]

    jacobian = (unmarked(1e-4)[0] - unmarked(-1e-4)[0]) / 2e-4
    ratio = model.density(*unmarked(0), 1) * jacobian / model.density(*pairs[:, 0], 1)
    assert detector.scores(pairs)[0, 0] == pytest.approx(np.log(ratio) / a1, rel=1e-3)


@pytest.mark.parametrize("a1", [0, 0.2, 3])
def test_the_closed_forms_match_simulation(a1):
    pairs, trials = cauchy_rayleigh(200), 3000
    signs = np.random.default_rng(1).choice([-1, 1], (trials, *pairs.shape))
    statistics = [detector.statistic(detector.embed(pairs, a1, each), each) for each in signs]
    law = detector.marked_law(pairs, a1) if a1 else detector.unmarked_law(pairs)
    assert np.mean(statistics) == pytest.approx(law.mean, abs=4 * np.sqrt(law.variance / trials))
    assert np.var(statistics) == pytest.approx(law.variance, rel=4 * np.sqrt(2 / trials))


def test_solving_for_pixels_brings_the_magnitudes_nearer():
    host = slots.transform(GREY)
    reachable = np.abs(
        slots.transform(GREY + np.random.default_rng(0).standard_normal((256, 256), "f"))
    )
    after = np.abs(slots.transform(GREY + pixel_change(host, reachable)))
    assert np.linalg.norm(after - reachable) < 0.6 * np.linalg.norm(np.abs(host) - reachable)


messages = st.text(st.characters(exclude_categories=["Cc", "Cs"]), max_size=20).filter(
    lambda text: len(text.encode()) <= 20
)


@given(st.binary(min_size=8, max_size=8), messages)
def test_a_payload_decodes_through_noise_and_only_under_its_key(copy_id, message):
    payload = Payload(copy_id.hex(), message)
    noisy = payload.coded(KEY) + 0.9 * np.random.default_rng(0).normal(size=CODED_BITS)
    assert Payload.decode(KEY, noisy) == payload
    assert Payload.decode(KEY.derive("other"), noisy) is None


@given(st.floats(1, 3), st.integers(0, 1000))
def test_a_payload_is_exact_or_absent(deviation, seed):
    payload = Payload("00" * 8, "order 4711")
    noisy = payload.coded(KEY) + deviation * np.random.default_rng(seed).normal(size=CODED_BITS)
    assert Payload.decode(KEY, noisy) in (payload, None)


@pytest.mark.parametrize("message", ["x" * 21, "订单四七一一号", "two\nlines", "nul\0"])
def test_a_message_that_cannot_be_carried_is_refused(message):
    with pytest.raises(UsageError, match="--message is"):
        check_message(message)
