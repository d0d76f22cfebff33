import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.tracing.jax_internals.products import apply_with_merged_axes, copies_its_weight
from tests.support import close


def product_equation(rows, weight, axes):
    [equation] = jax.make_jaxpr(lambda a, b: jnp.tensordot(a, b, axes))(rows, weight).eqns
    return equation


def test_merging_the_output_axes_of_a_large_weight_gives_the_same_product():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2, 64)).astype(np.float32)
    weight = rng.normal(size=(3, 64, 32, 64)).astype(np.float32)
    equation = product_equation(rows, weight, (-1, -1))
    assert copies_its_weight(equation)
    [product] = apply_with_merged_axes(equation, [rows, weight])
    close(product, np.einsum("ri,abci->rabc", rows, weight))

    assert not copies_its_weight(product_equation(rows, weight, (-1, 1)))
    assert not copies_its_weight(product_equation(rows, weight[:, :2], (-1, -1)))
    assert not copies_its_weight(product_equation(rows, weight.reshape(-1, 64), (-1, -1)))
