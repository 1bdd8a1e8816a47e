"""The parts of the font scheme, with no vault."""

import io
from functools import cache

import numpy as np
import pdfs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ownmark.keys import Key
from ownmark.media.fonts.outlines import Face, portrait
from ownmark.media.pdf.master import Master, press_for
from ownmark.schemes.font import bits, deformation, preparing, record
from ownmark.schemes.font.training import cutter, networks, sheets, twins
from ownmark.schemes.font.weights import Network

KEY = Key(bytes(32))


def latin_and_square():
    face = Face(pdfs.squares(), "squares")
    return [*pdfs.times().values()], [face.outline(number) for number in range(40)]


def test_twins_keep_the_points_the_width_and_latins_heights_within_the_budget():
    for outlines, least in zip(latin_and_square(), (30, 25), strict=True):
        error = area = 0
        for outline, pair in zip(outlines, deformation.twins(outlines, centred=False), strict=True):
            for twin in [] if outline.blank else pair:
                moved = np.abs(twin.points - outline.points)
                assert twin.advance == outline.advance and 0 < moved.max() < 0.0121
                assert least == 25 or not moved[:, 1].any()
                change = portrait(twin, outline.centre, 32, 40) - deformation.framed(outline)
                error, area = error + np.square(change).sum(), area + outline.advance * 32**2
        assert least < 10 * np.log10(area / error) < least + 3


def test_the_bits_of_a_copy_never_change():
    slots = np.array([0, 1, 2, 511, 512, 7 << 32, (7 << 32) + 9000, 3, 4, 5, 6, 7])
    assert bits.Code(slots).bits(KEY, "digest").tolist() == [1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 0]


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 40_000)), min_size=1, max_size=40))
def test_a_slots_bit_does_not_depend_on_which_others_are_read(places):
    slots = np.array([page << bits.PAGE_SHIFT | slot for page, slot in places])
    alone = [bits.Code(slots[[row]]).bits(KEY, "digest")[0] for row in range(len(slots))]
    assert bits.Code(slots).bits(KEY, "digest").tolist() == alone


@given(st.integers(0, 2**32 - 1), st.integers(1, 1500), st.sampled_from([0, 1, 600]))
def test_no_two_glyphs_of_a_page_share_a_slot(seed, count, height):
    left, baselines = np.random.default_rng(seed).random((2, count)) * [[500], [height]]
    slots = bits.slots_of(np.c_[left, left + 5], baselines, np.full(count, 10))
    assert len(set(slots.tolist())) == count and slots.min() == 0


def test_bits_go_down_one_column_and_then_the_next():
    title = [(x, 0) for x in range(60, 200, 6)]
    columns = [
        (left + 6 * n, 40 + 12 * row) for left in (0, 135) for row in range(6) for n in range(20)
    ]
    left, baselines = np.array(title + columns, float).T
    slots = bits.slots_of(np.c_[left, left + 5], baselines, np.full(len(left), 10))
    assert (np.diff(slots) > 0).all() and slots[-1] == 12 * bits.LINE + 19


@cache
def master():
    pdfs.document(pdfs.type1c).save(file := io.BytesIO())
    return record.unpacked(Master, preparing.prepare(file.getvalue(), "memo", None)[-1])


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 0.02, 0.5, 1]))
def test_any_bits_read_back_from_the_saved_streams(seed, ones):
    wanted = (np.random.default_rng(seed).random(pdfs.GLYPHS) < ones).astype(np.uint8)
    with press_for(master(), "memo", None) as press:
        press.write(wanted, file := io.BytesIO())
        assert press.read(file).tolist() == wanted.tolist()


def test_the_master_is_no_copy():
    with press_for(master(), "memo", None) as press:
        assert press.read(io.BytesIO(master().pdf)) is None


@pytest.fixture
def few_fonts(monkeypatch):
    latin, square = ([[each] for each in outlines] for outlines in latin_and_square())
    monkeypatch.setattr(
        sheets, "types", lambda: [sheets.Type(latin, False), sheets.Type(square, True)]
    )


def losses(lines):
    return [float(line.split("loss ")[1].split(",")[0]) for line in lines]


def test_the_papers_networks_train_end_to_end(few_fonts):
    assert len(twins.NOISE_LAYERS) == 6
    log = []
    encoder, decoder = twins.train_together(20, log.append)
    twins.train_decoder(decoder, 20, log.append)
    assert len(log) == 40 and np.isfinite(losses(log)).all()
    assert all(each.grad.abs().sum() > 0 for each in encoder.profiles.parameters())
    knots = Network(networks.exported(encoder, channels=2))(np.ones((3, 2, 40, 40)))
    assert knots.shape == (3, 4, deformation.KNOTS)


def test_the_cutter_trains(few_fonts):
    log = []
    cutter.train(20, log.append)
    assert losses(log)[-1] < losses(log)[0]
