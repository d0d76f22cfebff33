import math

import numpy as np
import pytest

from jaxtutor.explorer.diagram.colouring.scale import ShadeScale, count_text, number_text


def test_signed_values_are_centred_on_zero():
    scale = ShadeScale([-1.0, 0.001, 4.0])
    assert scale.shade(-1.0) == ("red", 0.25, "-1")
    assert scale.shade(4.0) == ("blue", 1.0, "4")
    assert [shade.text for shade in scale.samples()] == ["-4", "-2", "0", "2", "4"]


def test_values_that_span_many_powers_of_ten_get_a_log_scale():
    scale = ShadeScale([0, 1e-6, 1e-3, 1.0])
    zero, low, middle, high = (scale.shade(value).strength for value in (0, 1e-6, 1e-3, 1.0))
    assert zero == 0 < low and middle - low == pytest.approx(high - middle)
    assert scale.title("Size") == "Size (log scale)"
    assert ShadeScale([1, 15]).title("Size") == "Size"


def test_nan_and_inf_have_their_own_colour_and_leave_the_scale_alone():
    scale = ShadeScale([math.nan, math.inf, 2.0])
    assert scale.shade(2.0).strength == 1
    assert scale.shade(math.nan).colour == scale.shade(math.inf).colour == "purple"
    assert scale.samples()[-1].text == "NaN or inf"


@pytest.mark.parametrize("seed", range(20))
def test_a_larger_size_always_has_a_stronger_shade(seed):
    random = np.random.default_rng(seed)
    sizes = np.sort(10.0 ** random.uniform(-seed * 10, seed + 1, 8))
    values = sizes * (random.choice([-1, 1], 8) if seed % 2 else 1)
    scale = ShadeScale(values)
    strengths = [scale.shade(value).strength for value in values]
    assert np.all(np.diff(strengths) > 0) and strengths[-1] == pytest.approx(1)


def test_numbers_have_three_digits():
    counts = [count_text(count) for count in (0, 768, 1536, 999_999, 7_087_872)]
    assert counts == ["0", "768", "1.54K", "1M", "7.09M"]
    numbers = [number_text(value) for value in (-0.0, 0.012345, -1.2345e-5, 12345.0)]
    assert numbers == ["0", "0.0123", "-1.23e-5", "1.23e4"]
