import jax
import jax.numpy as jnp
import pytest

import jaxtutor as jt
from jaxtutor import nn

KEY = jax.random.key(0)


def test_branches_split_add_and_multiply():
    layers = {"b": jnp.square, "a": jnp.negative}
    assert nn.Branch(layers)(3.0) == {"a": -3, "b": 9}
    assert (nn.Sum(layers)(3.0), jax.jit(lambda f: f(3.0))(nn.Product(layers))) == (6, -27)
    assert jt.select(nn.Sum([jnp.square, jnp.negative]), "0").remove()(3.0) == -3
    with pytest.raises(nn.ShapeError, match=r"0: f32\[2\], 1: f32\[\]"):
        nn.Sum([jnp.square, jnp.sum])(jnp.ones(2))


def test_a_layer_that_is_used_twice_is_blamed_where_it_failed():
    layer = nn.Linear.init(3, 4, KEY)
    with pytest.raises(nn.ShapeError, match=r"^1 takes in 3"):
        nn.Sequential([layer, layer])(jnp.ones(3))
