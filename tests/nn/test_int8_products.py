"""Rounding to int8 loses what it must and no more, and the products are those of the floats."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtutor.nn.embedding import look_up
from jaxtutor.nn.int8_products import project_quantized
from jaxtutor.nn.int8_rounding import rounded_table, rounded_weight
from tests.support import close

NAMES = ("out",), ("in",)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f4")


def table_with_outliers():
    """Like GPT-2's table, it has a column that is large and nearly constant. One row is zero."""
    table = normal(400, 16)
    table[:, 3] = 30 + table[:, 3] / 100
    table[7] = 0
    return table


def test_each_weight_is_within_half_a_step_of_its_own_row():
    weight = normal(5, 16) * np.float32([[1e-6], [1], [1e4], [0], [-3]])
    rounded = rounded_weight(weight, *NAMES)
    half_steps = abs(weight).max(axis=1, keepdims=True) / 254
    assert rounded.integers.dtype == np.int8
    assert (abs(np.asarray(rounded) - weight) <= half_steps * 1.001).all()


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_a_narrow_weight_keeps_its_dtype_even_if_it_is_small(dtype):
    weight = (normal(3, 16) * np.float32([[1], [1e-4], [2e-6]])).astype(dtype)
    rounded = rounded_weight(weight, *NAMES)
    errors = abs(np.float32(np.asarray(rounded)) - np.float32(weight)).max(axis=1)
    assert (errors <= abs(np.float32(weight)).max(axis=1) / 100).all()
    assert project_quantized(weight, rounded).dtype == rounded.dtype == dtype


def test_a_table_keeps_small_differences_in_a_large_column_and_its_zero_row():
    table = table_with_outliers()
    rounded = rounded_table(table, *NAMES)
    assert abs(np.asarray(rounded) - table).max() < 0.02  # a scale for each row gives 30 / 254
    assert not np.asarray(rounded)[7].any()
    rows = look_up(rounded, np.array([7, 2, 400, -1]))
    close(rows[:2], np.asarray(rounded)[[7, 2]])
    assert np.isnan(rows[2:]).all()


@pytest.mark.parametrize("count", [1, 9, 300])  # one for each form of the product
@pytest.mark.parametrize("round_it", [rounded_weight, rounded_table])
def test_a_product_is_as_exact_as_float32_even_with_an_outlier(round_it, count):
    weight = round_it(table_with_outliers(), *NAMES)
    x = normal(count, 16)
    x[:, 5] = 1000
    expected = np.float64(x) @ np.asarray(weight, np.float64).T
    close(project_quantized(x, weight), expected, atol=5e-3)  # one int8 digit would be off by 10


def test_a_vector_is_not_affected_by_zeros_huge_values_or_nan_in_its_batch():
    weight = rounded_weight(normal(5, 16), *NAMES)
    x = normal(5, 16) * np.float32([[1], [0], [1e30], [1], [1]])
    x[3, 0], x[4, 0] = np.nan, np.inf
    y = np.asarray(project_quantized(x, weight))
    np.testing.assert_allclose(y[:1], project_quantized(x[:1], weight), rtol=1e-6)
    assert not y[1].any() and np.isfinite(y[2]).all() and not np.isfinite(y[3:]).any()


def test_first_and_second_derivatives_pass_through_the_rounding():
    weight = rounded_weight(normal(5, 4), *NAMES)
    matrix, x = np.asarray(weight), np.zeros(4, "f4")
    close(jax.jacrev(project_quantized)(x, weight), matrix)
    hessian = jax.jit(jax.hessian(lambda x: (project_quantized(x, weight) ** 2).sum()))(x)
    close(hessian, 2 * matrix.T @ matrix)


def test_code_that_reads_a_weight_gets_the_matrix():
    weight = rounded_weight(normal(5, 4), *NAMES)
    matrix, x = np.asarray(weight), jnp.ones(4)
    close(x @ weight.T, matrix.sum(axis=1))
    close(weight @ x, matrix.sum(axis=1))
    close(jnp.ones(5) @ weight, matrix.sum(axis=0))
    close(1 - 2 * weight, 1 - 2 * matrix)
    close(jnp.asarray(weight), matrix)
    close(weight[2], matrix[2])
    assert len(list(weight)) == len(weight) == 5
