from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from ownmark.significance import Rule, running_bound, score_bound, vote_bound


@given(st.integers(1, 256), st.integers(2, 12), st.floats(0, 1))
def test_the_vote_bound_is_the_binomial_tail(votes, classes, share):
    hits = round(share * votes)
    expected = binom.logsf(hits - 1, votes, 1 / classes) / np.log(10)
    assert vote_bound(np.array(hits), votes, classes) == pytest.approx(expected, abs=1e-6)


def test_the_vote_bound_does_not_underflow():
    assert vote_bound(np.array(256), 256, 1000) == pytest.approx(-768)


@pytest.mark.parametrize("classes", [2, 3, 10, 1000])
@pytest.mark.parametrize("alpha", [1e-2, 1e-3, 1e-9])
def test_looking_after_every_vote_errs_less_often_than_alpha(classes, alpha):
    """Exactly, by following the chance of every count of hits that has not yet stopped."""
    alive, stopped = np.array([1.0]), 0
    for votes in range(1, 257):
        alive = np.convolve(alive, [1 - 1 / classes, 1 / classes])
        stops = running_bound(np.arange(votes + 1), votes, classes) <= np.log10(alpha)
        stopped += alive[stops].sum()
        alive[stops] = 0
    assert alpha / 1000 < stopped <= alpha


@given(st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=10))
def test_the_score_bound_holds_over_every_choice_of_signs(scores):
    signs = np.array(list(product([-1, 1], repeat=len(scores))))
    bounds = np.sort(10 ** score_bound(signs, np.array(scores)))
    assert (np.arange(1, len(signs) + 1) / len(signs) <= bounds * (1 + 1e-6)).all()


def test_the_score_bound_is_tight_for_a_perfect_reading():
    assert score_bound(np.ones(256, int), np.ones(256)) == pytest.approx(256 * np.log10(0.5))


def test_every_candidate_weakens_the_evidence():
    alone, among_many = Rule(1e-9, 1), Rule(1e-9, 1000)
    assert alone.accuses(alone.corrected(np.array(-10.0)))
    assert among_many.corrected(np.array(-10.0)) == pytest.approx(-7)
    assert not among_many.accuses(-7)
