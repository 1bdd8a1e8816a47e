"""Which bit each magnitude carries. A tile has as many magnitudes as the ring's has chips."""

import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Plane
from ownmark.schemes.rdwt import moments, wavelet
from ownmark.schemes.rdwt.payload import CODED_BITS
from ownmark.schemes.ring.template import TEST_BITS, TILE, Template

BLOCKS = TILE // moments.BLOCK  # along a tile's side

_TEST_MAGNITUDES = 15 * TEST_BITS  # in each tile


def slots_of(template: Template) -> NDArray[np.int64]:
    """The test bits first, then the payload's."""
    ranks = template.ranks
    coded = TEST_BITS + (ranks - _TEST_MAGNITUDES) % CODED_BITS
    return np.where(ranks < _TEST_MAGNITUDES, ranks % TEST_BITS, coded)


def transform(picture: Plane) -> moments.Moments:
    """(rows, columns, bands, moments), of a picture whose sides are whole blocks."""
    return np.stack(
        [moments.moments_of(moments.blocks_of(b)) for b in wavelet.detail_bands(picture)], 2
    )


def adjoint(values: moments.Moments) -> Plane:
    return wavelet.adjoint(
        [moments.band_of(moments.adjoint(values[:, :, band])) for band in (0, 1)]
    )
