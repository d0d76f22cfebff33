"""Make an ensemble.

`init(key)` returns the parameters of one model, as `init_network` does. Return `n` independent
models as one struct of arrays, so that every leaf has a new first axis of length `n`. All of their
randomness must come from `key`. `n` is a Python integer.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Each member is one call of `init`. What must differ between the calls?",
        "Make an array of `n` keys from the one that you have.",
        "`jax.vmap(init)` takes that array of keys, and returns the stacked parameters by itself.",
    ],
    explanation="`split` makes one independent key for each member, as an array of shape `(n,)`. "
    "`vmap` gives one to each call of `init`, and puts the new axis on every leaf of the result. "
    "No list of models is ever built.",
    jit=False,
)


@exercise.starter
def init_ensemble(init, key, n):
    """n independent sets of parameters, stacked along the first axis of every leaf."""
    raise NotImplementedError


@exercise.reference
def reference(init, key, n):
    return jax.vmap(init)(jax.random.split(key, n))


@exercise.alternative
def one_by_one(init, key, n):
    members = [init(jax.random.fold_in(key, i)) for i in range(n)]
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)


def tiny_init(key):
    w = jax.random.uniform(key, (3,))
    return {"w": w, "twice_w": 2 * w}


def members(answer, seed):
    return np.asarray(answer(tiny_init, jax.random.key(seed), 4)["w"])


@exercise.rule("Some members have the same parameters. Each needs a key of its own.")
def members_differ(answer):
    return len(np.unique(members(answer, 0), axis=0)) == 4


@exercise.rule("Two different keys give ensembles with a member in common.")
def follows_the_key(answer):
    return not np.isin(members(answer, 0), members(answer, 1)).any()


@exercise.rule("The same key gives a different ensemble each time.")
def repeats(answer):
    return np.array_equal(members(answer, 0), members(answer, 0))


@exercise.rule("Each member must be just what `init` returns for some key.")
def comes_from_init(answer):
    ensemble = answer(tiny_init, jax.random.key(0), 4)
    w = np.asarray(ensemble["w"])
    return np.allclose(ensemble["twice_w"], 2 * w) and ((w >= 0) & (w < 1)).all()


@exercise.mistake(
    "members share a key",
    "Every member gets the same key, so you have `n` copies of one model, and training will keep "
    "them identical.",
)
def shared(init, key, n):
    return jax.vmap(lambda _: init(key))(jnp.arange(n))


@exercise.mistake(
    "key ignored",
    "Your members come from fixed seeds, so every ensemble is the same one. Derive their keys "
    "from `key`.",
)
def fixed_seeds(init, key, n):
    return jax.vmap(init)(jax.vmap(jax.random.key)(jnp.arange(n)))


@exercise.mistake(
    "a list of structs",
    "You return a list of models, which `vmap` can't map over. Return one tree of stacked leaves.",
)
def listed(init, key, n):
    return [init(member) for member in jax.random.split(key, n)]


@exercise.mistake(
    "key not split", "`vmap` needs an axis to map over, and a single key has none. Make `n` keys."
)
def unsplit(init, key, n):
    return jax.vmap(init)(key)


@exercise.cases
def cases(rng):
    for n in (4, 2):
        yield f"an ensemble of {n}", (tiny_init, jax.random.key(0), n)


@exercise.observe
def zeroed(answer, init, key, n):
    """Any way of making keys is right, so the cases compare structure and shapes alone."""
    return jax.tree.map(jnp.zeros_like, answer(init, key, n))
