"""Each test fails if JAX changes how a symbolic size answers questions."""

import jax
import jax.numpy as jnp
import pytest

from jaxtutor.tracing.jax_internals.symbolic_sizes import refusing_to_inspect


def test_a_comparison_with_a_symbolic_length_is_noticed():
    [length] = jax.export.symbolic_shape("length")
    with pytest.raises(ValueError, match="asks about the length"), refusing_to_inspect(length):
        assert length != 3  # JAX answers this without knowing the length


@pytest.mark.parametrize(
    "question",
    [lambda n: n == 3, hash, lambda n: n % 2, lambda n: n // 2, lambda n: n - 1, lambda n: 9 - n],
    ids=["equal", "hash", "remainder", "quotient", "minus", "subtracted from"],
)
def test_any_other_question_about_a_symbolic_length_is_noticed(question):
    [length] = jax.export.symbolic_shape("length")
    with pytest.raises(ValueError, match="asks about the length"), refusing_to_inspect(length):
        question(length)


def test_the_comparisons_that_jax_makes_itself_are_allowed():
    [length] = jax.export.symbolic_shape("length")
    with refusing_to_inspect(length):
        jax.make_jaxpr(lambda x: x + x)(jax.ShapeDtypeStruct((length,), jnp.float32))
