"""The proof that a function is positionwise."""

import jax
import jax.numpy as jnp
import pytest

from jaxtutor.generation.positionwise import is_positionwise

WIDTH = 4

POSITIONWISE = {
    "adds a vector": lambda x: x + jnp.ones(WIDTH),
    "normalises the features": jax.nn.softmax,
    "splits the features": lambda x: x.reshape(-1, 2, 2),
    "numbers the features": lambda x: x + jax.lax.broadcasted_iota(x.dtype, x.shape, 1),
    "overwrites some features": lambda x: jax.lax.dynamic_update_slice(x, x[:, :2], (0, 2)),
}

NOT_POSITIONWISE = {
    "averages the positions": lambda x: x - x.mean(axis=0),
    "sums the earlier positions": lambda x: x.cumsum(axis=0),
    "numbers the positions": lambda x: x + jax.lax.broadcasted_iota(x.dtype, x.shape, 0),
    "reshapes across positions": lambda x: x.reshape(WIDTH, -1).T,
    "transposes in a reshape": lambda x: jax.lax.reshape(x, x.shape, dimensions=(1, 0)),
    "overwrites a position": lambda x: jax.lax.dynamic_update_slice(x, jnp.ones((1, 2)), (0, 0)),
    "divides by the length": lambda x: x / x.shape[0],
    "tests the length": lambda x: -x if x.shape[0] == 3 else x,
}


def inputs_of_length(length):
    return [jax.ShapeDtypeStruct((length, WIDTH), jnp.float32)]


@pytest.mark.parametrize("name", POSITIONWISE)
def test_a_function_that_treats_each_position_alone_is_recognised(name):
    assert is_positionwise(POSITIONWISE[name], inputs_of_length)


@pytest.mark.parametrize("name", NOT_POSITIONWISE)
def test_a_function_that_counts_picks_or_mixes_positions_is_not_trusted(name):
    function = NOT_POSITIONWISE[name]
    jax.eval_shape(function, *inputs_of_length(3))  # any error would also give the answer "no"
    assert not is_positionwise(function, inputs_of_length)
