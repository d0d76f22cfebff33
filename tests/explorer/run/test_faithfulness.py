"""The explorer shows nothing of a call that watching has changed."""

import jax
import jax.numpy as jnp
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.support import close

X = jnp.array([5.0, -4.0, 3.0])


class Chooses(nn.Layer):
    tested: nn.Layer
    other: nn.Layer

    def __call__(self, x):
        return self.other(self.tested(jnp.tanh(x) if type(self.tested) is nn.Linear else x))


@pytest.fixture
def chooses():
    return Chooses(*(nn.Linear.init(3, 3, key=jax.random.key(seed)) for seed in range(2)))


def test_only_the_output_of_a_layer_whose_type_is_tested_is_refused(chooses):
    inspection = jt.show(chooses, X)._session.inspection
    with pytest.raises(ValueError, match="computes something else"):
        inspection.activation("tested")
    [output] = inspection.activation("other")
    close(output.array, chooses(X))


def test_the_compiled_tab_has_the_equations_of_the_plain_call(chooses):
    jaxpr = jt.show(chooses, X)._session.inspection.program.describe_jaxpr()
    assert "tanh" in [row["type"] for _, rows in jaxpr["branches"] for row in rows]
