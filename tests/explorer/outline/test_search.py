"""Finding rows by path, type, shape, dtype or flag."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.explorer.asking import found
from tests.explorer.outline.models import shapes_of

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "query, expected",
    [
        ("blocks.1.mlp.up", ["blocks.1.mlp.up"]),
        ("blocks.1 layernorm", ["blocks.1.attention.norm", "blocks.1.mlp.norm"]),
        ("blocks.*.mlp.down.bias", [f"blocks.{n}.mlp.down.bias" for n in range(40)]),
        ("up.*ias blocks.7", ["blocks.7.mlp.up.bias"]),
        ("Unembed", ["unembed"]),
        ("50x16", ["embedding"]),
        ("f32[8, 16]", ["embed.position_table"]),
        ("(64,) blocks.39", ["blocks.39.mlp.up.bias"]),
        ("bf16", ["norm.scale"]),
        ("bfloat16", ["norm.scale"]),
        ("f16", []),
        ("unhandled", ["embed.dropout.rng"]),
        ("no such thing (", []),
    ],
)
def test_search(query, expected):
    model = jt.select(shapes_of(50, 8, 40, 4, 16), "embed.dropout").set(nn.Dropout(0.1))
    model = jt.select(model, "norm.scale").set(jnp.ones(16, jnp.bfloat16))
    assert found(jt.show(model), query) == expected


def test_a_key_that_looks_like_a_shape_or_a_flag_is_still_found():
    view = jt.show({"conv3x3": 1, "w": np.ones((3, 3)), "shared_mlp": 2, "info": 3})
    assert [found(view, query) for query in ("3x3", "shared", "inf")] == [
        ["conv3x3", "w"],
        ["shared_mlp"],
        [],
    ]
