"""A check's verdict depends on the answer, and not on what the notebook did before."""

import contextlib
import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor.course import loading
from jaxtutor.course.checking import judging, outcomes
from jaxtutor.course.checking.compare import difference
from jaxtutor.course.checking.failed_case import FailedCase
from jaxtutor.course.checking.outcomes import flatten

SETTINGS = {
    "jax_enable_x64": True,
    "jax_disable_jit": True,
    "jax_numpy_rank_promotion": "raise",
    "jax_numpy_dtype_promotion": "strict",
    "jax_debug_nans": True,
    "jax_debug_infs": True,
    "jax_debug_key_reuse": True,
    "jax_default_prng_impl": "rbg",
    "jax_threefry_partitionable": False,
    "jax_random_seed_offset": 5,
    "jax_high_dynamic_range_gumbel": True,
    "jax_legacy_prng_key": "error",
    "jax_explicit_x64_dtypes": "allow",
    "jax_transfer_guard_host_to_device": "disallow",
    "jax_no_tracing": True,
}

# Its reference returns a table that is made as the file is loaded. Each setting would change the
# table, or refuse one of the answer's steps.
EXERCISE = """
import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(hints=[])


def table():
    key = jax.random.key(0)
    noise = jax.random.normal(key, (2, 3)) + jax.random.gumbel(key, (3,))
    noise = noise + jax.random.uniform(jax.random.PRNGKey(1)) + jnp.arange(3)
    unused = jnp.log(jnp.array([-1.0, 0.0]))
    return noise + jnp.where(jnp.isfinite(unused), unused, 0).sum() + jnp.zeros(3, "float64")


TABLE = table()
exercise.reference(lambda x: x + TABLE)
exercise.alternative(lambda x: x + table())
exercise.cases(lambda rng: [("ones", (np.ones(3),))])
"""


@contextlib.contextmanager
def setting(name, value):
    before = getattr(jax.config, name)
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)


def load_exercise(path):
    path.write_text(EXERCISE)
    return loading.load(path).exercise


def needs_numbers(answer):
    return lambda x: answer(x) if x[0] > 0 else None


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@pytest.mark.parametrize("name, value", SETTINGS.items())
def test_a_setting_changes_no_verdict_while_it_is_on_or_afterwards(name, value, tmp_path):
    untouched = load_exercise(tmp_path / "untouched.py").answers["reference"]
    with setting(name, value):
        chosen = getattr(jax.config, name)
        exercise = load_exercise(tmp_path / "shifted.py")
        answer = exercise.answers["alternative"]
        assert judging.check(exercise, answer).passed
        assert judging.check(exercise, untouched).passed
        assert "fails under jit" in judging.check(exercise, needs_numbers(answer)).message
        assert getattr(jax.config, name) == chosen
    assert judging.check(exercise, answer).passed


def test_the_first_effect_of_a_process_works_under_those_settings():
    program = f"""
import jax
import jaxtutor as jt
from jaxtutor.course import catalog

for name, value in {SETTINGS}.items():
    jax.config.update(name, value)
result = jt.check("NoisyDropout", catalog.find_exercise("NoisyDropout").answers["alternative"])
assert result.passed, result.message
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_mesh_that_the_notebook_has_set_changes_no_verdict():
    def set_row(x, i, row):
        assert jax.sharding.get_abstract_mesh().empty
        return x.at[i].set(row)

    with jax.set_mesh(jax.make_mesh((2,), ("data",))):
        assert jt.check("set_row", set_row).passed


@pytest.mark.parametrize("kind", [complex, np.complex64, jnp.array])
def test_complex_values_are_compared_whole(kind):
    def compare(yours, right):
        travelled = outcomes.decode(outcomes.encode(flatten(kind(yours))))
        return difference(travelled, flatten(kind(right)), 1e-4, 1e-5)

    assert compare(1 + 2j, 1 + 2.00001j) is None
    assert compare(1 - 2j, 1 + 2j).detail == "you have 1-2j, and 1+2j is expected."
    assert compare(complex(1, np.nan), 1 + 2j).headline == "the result holds nan or inf"


def test_a_failure_shows_the_imaginary_part_of_the_difference():
    failed_case = FailedCase({}, jnp.array([1 - 2j]), jnp.array([1 + 2j]))
    assert "0.-4.j" in failed_case.describe_outputs()["yours − expected"]


def test_a_dataclass_that_was_edited_is_judged_by_its_new_code():
    apply = jax.jit(lambda layer, x: layer.formula(x))  # from a cell that is not run again
    for sign in [1, -1] * 5:

        @jax.tree_util.register_dataclass
        @dataclasses.dataclass(frozen=True)
        class Dense:
            weight: jax.Array
            bias: jax.Array

            def formula(self, x, sign=sign):
                return x @ self.weight.T + sign * self.bias

            def __call__(self, x):
                return apply(self, x)

        assert jt.check("Dense", Dense).passed == (sign == 1)


def test_a_dense_layer_that_is_rebuilt_with_swapped_fields_does_not_pass():
    @dataclasses.dataclass
    class Dense:
        weight: jax.Array
        bias: jax.Array

        def __call__(self, x):
            return x @ self.weight.T + self.bias

    jax.tree_util.register_pytree_node(
        Dense,
        lambda layer: ((layer.weight, layer.bias), None),
        lambda _, arrays: Dense(*arrays[::-1]),
    )
    assert "back in their own fields" in jt.check("Dense", Dense).message
