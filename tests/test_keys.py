import hashlib
import hmac

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ownmark.errors import LedgerError
from ownmark.keys import Key

KEY = Key(bytes(range(32)))
contexts = st.lists(st.none() | st.integers() | st.text(), max_size=4)


def test_derivation_is_hkdf_sha256_as_documented():
    extracted = hmac.digest(bytes(32), KEY.secret, "sha256")
    expected = hmac.digest(extracted, b'["ownmark","copy","caf\\u00e9",1,null]\x01', "sha256")
    assert KEY.derive("copy", "café", 1, None).secret == expected


def test_integers_are_big_endian_words_of_shake_256():
    stream = hashlib.shake_256(KEY.secret).digest(32)
    words = [int.from_bytes(stream[start : start + 4]) for start in range(0, 32, 4)]
    assert KEY.integers(16, 8).tolist() == [word % 16 for word in words]


@given(contexts, contexts)
def test_only_equal_contexts_share_a_key(first, second):
    assert (KEY.derive(*first) == KEY.derive(*second)) == (first == second)


def test_a_separator_in_a_name_cannot_borrow_another_key():
    assert KEY.derive("a", "b") != KEY.derive('a","b')


@pytest.mark.parametrize("bound", [2, 3, 10, 3 * 2**30])
def test_integers_are_uniform(bound):
    bins = min(bound, 12)
    counts = np.bincount(KEY.integers(bound, 60_000) * bins // bound, minlength=bins)
    assert stats.chisquare(counts).pvalue > 1e-3


@given(st.integers(2, 2**32), st.integers(1, 200))
def test_a_longer_draw_begins_with_the_shorter(bound, count):
    assert (KEY.integers(bound, count + 50)[:count] == KEY.integers(bound, count)).all()


def test_normal_values_are_normal():
    assert stats.kstest(KEY.normal(100, 200).ravel(), "norm").pvalue > 1e-3


@given(st.binary(), st.integers(0))
def test_sealed_bytes_open_whole_or_not_at_all(plain, place):
    sealed = bytearray(KEY.seal(plain))
    assert KEY.unseal(bytes(sealed)) == plain
    with pytest.raises(LedgerError):
        KEY.derive("other").unseal(bytes(sealed))
    sealed[place % len(sealed)] ^= 1
    with pytest.raises(LedgerError):
        KEY.unseal(bytes(sealed))


def test_a_signature_holds_for_one_message_and_one_key():
    signature = KEY.sign(b"record")
    assert KEY.public.signed(b"record", signature)
    assert not KEY.public.signed(b"record!", signature)
    assert not KEY.derive("other").public.signed(b"record", signature)


def test_a_key_does_not_print_itself():
    assert repr(KEY) == "Key()"
