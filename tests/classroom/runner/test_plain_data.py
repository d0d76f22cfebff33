"""Tests which values can pass between the grader and a worker, and that they arrive unchanged."""

import collections
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtutor.classroom.runner import plain_data


def through_json(value):
    return plain_data.decode(json.loads(json.dumps(plain_data.encode(value))))


def test_collections_keep_their_types():
    value = {"list": [1, 2.5, None], (1, 2): {True}, "dict": {"key": ("text", 1j)}}
    assert through_json(value) == value


@pytest.mark.parametrize(
    "make_array",
    [lambda: jnp.ones((2, 3), jnp.bfloat16), lambda: np.arange(3), lambda: np.float32(1.5)],
    ids=["JAX", "NumPy", "a NumPy scalar"],
)
def test_an_array_keeps_its_library_and_its_dtype(make_array):
    array = make_array()
    copy = through_json(array)
    assert type(copy) is type(array) and copy.dtype == array.dtype
    assert np.array_equal(copy, array)


def test_a_random_key_is_still_the_same_key():
    assert through_json(jax.random.key(7)) == jax.random.key(7)


@pytest.mark.parametrize("value", [abs, [object()], np.array(["text"]), collections.OrderedDict()])
def test_functions_objects_and_subclasses_are_not_plain_data(value):
    assert not plain_data.is_plain_data(value)
