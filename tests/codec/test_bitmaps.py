import numpy as np
import pytest

from spillmr.codec import bitmaps


@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 300_000])
@pytest.mark.parametrize("density", [0.0005, 0.002, 0.005, 0.02, 0.5, 1])
def test_a_bitmap_answers_as_a_mask_does(size, density):
    mask = np.random.default_rng(size).random(size) < density
    (bitmap,) = bitmaps.where_equal(mask.view(np.uint8), b"\1")

    def bits(words):
        return np.unpackbits(words.view(np.uint8), bitorder="little")

    assert np.array_equal(bitmaps.after_each(bitmap), np.flatnonzero(mask) + 1)
    before = np.append(0, np.cumsum(mask))
    assert np.array_equal(bitmaps.set_before(bitmap, np.arange(size + 1)), before)
    assert np.array_equal(bits(bitmaps.between_pairs(bitmap))[:size], before[1:] % 2)
    assert np.array_equal(bits(bitmaps.moved_on(bitmap))[1 : size + 1], mask)
    for at in (0, size // 3, size):
        assert np.array_equal(bits(bitmaps.windows(bitmap, np.array([at]))), bits(bitmap)[at:][:64])
