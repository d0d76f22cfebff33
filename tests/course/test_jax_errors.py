"""Each error is really provoked, so these tests fail when JAX changes the text of a message."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from jax import grad, jit, lax, vmap
from jax.experimental.ode import odeint

from jaxtutor.course.explanations import explain
from jaxtutor.course.jax_errors import CommonJaxError, recognise_error

X = jnp.arange(3.0)


@dataclasses.dataclass
class Unregistered:
    x: float


def start_tpu(refusal):
    """Only a TPU's library gives these refusals, so they are imitated."""
    raise RuntimeError(f"Unable to initialize backend 'tpu': {refusal}")


def assign():
    X[0] = 1


def leak():
    kept = []
    jit(kept.append)(X)
    return kept[0] + 1


def reuse_donated():
    x = X + 1
    jit(lambda x: x + 1, donate_argnums=0)(x)
    return x + 1


def reuse_key():
    with jax.debug_key_reuse(True):
        key = jax.random.key(0)
        return jax.random.normal(key) + jax.random.normal(key)


def split_unevenly():
    return jax.device_put(X, jax.NamedSharding(jax.make_mesh((2,), ("a",)), jax.P("a")))


MISTAKES = [
    (assign, "never changes"),
    (lambda: 0 <= X < 2, "one for each item"),
    (lambda: jit(lambda x: 1 if x > 0 else 0)(1.0), "can't decide"),
    (lambda: jit(lambda x: float(x))(1.0), "Keep it as an array"),
    (lambda: jit(lambda x: x.item())(1.0), "Keep it as an array"),
    (lambda: jit(lambda n: jnp.arange(n))(3), "Keep it as an array"),
    (lambda: jit(lambda x: np.sin(x))(X), "in place of `np`"),
    (lambda: jit(lambda n: range(n))(3), "needs a Python integer"),
    (lambda: jit(lambda n: jnp.zeros(n))(3), "A shape must be"),
    (lambda: jit(lambda i: X[i : i + 2])(0), "dynamic_slice"),
    (lambda: jit(lambda x: x[x > 0])(X), "Keep the shape"),
    (leak, "was kept outside"),
    (lambda: grad(jnp.sin)(X), "one number"),
    (lambda: grad(lambda x: (x, x))(1.0), "has_aux"),
    (lambda: grad(jnp.sin)(1), "works on floats"),
    (lambda: jit(lambda x: x)("text"), "Mark a string"),
    (lambda: jit(lambda x: x)(Unregistered(1.0)), "register a class"),
    (lambda: jit(lambda x: 1, static_argnums=0)([1]), "must be hashable"),
    (lambda: jnp.sum([1, 2]), "not lists"),
    (lambda: vmap(jnp.add)(X, X[1:]), "equally long"),
    (lambda: vmap(jnp.add)(X, 1.0), "an argument lacks"),
    (lambda: lax.scan(lambda c, x: (c + X, x), 0.0, X), "carry must keep"),
    (lambda: lax.scan(lambda c, x: c + x, 0.0, X), "returns a pair"),
    (lambda: lax.cond(True, lambda: X, lambda: 1.0), "Either branch"),
    (lambda: lax.cond(True, lambda: X, lambda: (X, X)), "Either branch"),
    (lambda: grad(lambda x: lax.while_loop(lambda y: y < 9, jnp.exp, x))(1.0), "store every step"),
    (lambda: jax.jvp(lambda y: odeint(lambda y, t: y, y, X), (1.0,), (1.0,)), "reverse mode only"),
    (lambda: jax.tree.map(jnp.add, {"a": 1}, {"b": 1}), "same containers"),
    (lambda: jax.tree.map(jnp.add, [1], [1, 2]), "same containers"),
    (lambda: jax.tree.map(jnp.add, [1], (1,)), "same containers"),
    (lambda: jax.random.normal(0), "a seed is not one"),
    (lambda: jax.random.normal(jax.random.split(jax.random.key(0))), "several keys"),
    (reuse_key, "used twice"),
    (lambda: X + X[1:], "from the right"),
    (lambda: jnp.ones((2, 3)) + X[1:], "from the right"),
    (lambda: jnp.ones((2, 3)) @ X[1:], "inner sizes"),
    (lambda: optax.adamw(0.1).update(X, optax.adamw(0.1).init(X)), "needs the weights"),
    (reuse_donated, "was donated"),
    (lambda: lax.psum(X, "batch"), "axis_name"),
    (split_unevenly, "equal part"),
    (lambda: jax.config.update("jax_num_cpu_devices", 5), "Restart the kernel"),
    (lambda: jax.tree_map, "older JAX"),
    (lambda: jax.tree_util.tree_multimap, "older JAX"),
    (lambda: jnp.zeros(2**50, jnp.int8).block_until_ready(), "memory is full"),
    (lambda: start_tpu("ABORTED: The TPU is already in use by process with pid 7."), "Shut down"),
    (lambda: start_tpu("UNKNOWN: open(/dev/vfio/0): Device or resource busy"), "one process"),
]


@pytest.mark.parametrize("mistake, words", MISTAKES, ids=[words for _, words in MISTAKES])
def test_a_common_mistake_is_explained(mistake, words):
    with pytest.raises(Exception) as caught:
        mistake()
    assert words in (explain(caught.value) or ""), repr(caught.value)


def test_every_known_error_is_provoked_by_one_of_these_mistakes():
    recognised = set()
    for mistake, _ in MISTAKES:
        with pytest.raises(Exception) as caught:
            mistake()
        recognised.add(recognise_error(caught.value))
    assert recognised == set(CommonJaxError)


@pytest.mark.parametrize("mistake", [lambda: 1 / 0, lambda: 1 + "a", lambda: [][0], lambda: X.no])
def test_an_ordinary_error_gets_no_explanation(mistake):
    with pytest.raises(Exception) as caught:
        mistake()
    assert explain(caught.value) is None


def test_a_cells_error_is_explained_once_and_only_after_opting_in(workspace):
    shell = InteractiveShell.instance(ipython_dir=str(workspace))

    def shown(code):
        with capture_output() as captured:
            assert not shell.run_cell(f"{code}\njnp.ones(2)[0] = 1").success
        return [output.data["text/plain"].splitlines()[0] for output in captured.outputs]

    try:
        assert shown("import jax.numpy as jnp, jaxtutor as jt") == []
        assert shown("jt.explain_errors(); jt.explain_errors()") == ["What this error means"]
        assert shown("jt.explain_errors(False)") == []
    finally:
        InteractiveShell.clear_instance()
