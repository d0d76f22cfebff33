"""A function that is shown with its weights, as Linen's and Haiku's models are."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from tests.explorer.diagram import models


@pytest.mark.parametrize(
    ("example", "weight"),
    [(models.linen_net, "params.stem.kernel"), (models.haiku_net, "head.w")],
)
def test_the_weights_have_rows_and_the_tree_can_be_called(example, weight):
    apply, variables, x = example()
    view = jt.show(apply, variables, x)
    view.selection = weight
    assert view.selection.paths == [weight]
    assert view.tree.body is variables
    np.testing.assert_array_equal(view.tree(x), apply(variables, x))


def test_the_view_is_titled_by_its_function():
    assert jt.show(*models.linen_net())._structure["name"] == "LinenNet.apply"


def test_the_input_may_be_a_keyword():
    apply, variables, images = models.linen_net()
    assert jt.show(apply, variables, images=images).tree.body is variables


def test_a_function_of_plain_arrays_stays_a_function():
    def total(first, second):
        return first["x"] + second

    assert jt.show(total, {"x": jnp.ones(2)}, jnp.ones(2)).tree is total
