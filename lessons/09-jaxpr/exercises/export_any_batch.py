"""Export for any batch size.

`apply(params, x)` is a plain function, `params` is a pytree of arrays, and `x` is an example of its
input: an array of any dtype, with one axis or more, of which the first is the batch.

Return the `jax.export.Exported` for which `exported.call(params, x)` gives `apply(params, x)`. It
must take **any batch size**, and **any weights** with the shapes of `params`.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "The export takes exactly the arguments that it was traced with, and only their shapes and "
        "dtypes matter. Which one needs a shape that no real array has?",
        '`jax.export.symbolic_shape("batch")` returns a tuple of one size. Put that size in front '
        "of the rest of `x.shape`, in a `jax.ShapeDtypeStruct`.",
        "`jax.export.export(jax.jit(apply))` returns a function. Call it with `params` as they "
        "are, and your stand-in for `x`.",
    ],
    explanation="Only the first axis of `x` becomes a symbol, so the export still checks all the "
    "other sizes. `params` is an argument, so only its shapes are recorded, and one small export "
    "serves every checkpoint of the model.",
    jit=False,
)


@exercise.starter
def export_any_batch(apply, params, x):
    """`apply`, exported with its weights as an argument and a symbolic batch."""
    raise NotImplementedError


@exercise.reference
def reference(apply, params, x):
    (batch,) = jax.export.symbolic_shape("batch")
    blank = jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype)
    return jax.export.export(jax.jit(apply))(params, blank)


@exercise.alternative
def from_specs(apply, params, x):
    blanks = jax.export.symbolic_args_specs((params, x), (None, "n, ..."))
    return jax.export.export(jax.jit(apply))(*blanks)


def export(f, *args):
    return jax.export.export(jax.jit(f))(*args)


def any_batch(x, dtype=None):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape("b") + x.shape[1:], dtype or x.dtype)


def inputs_of(answer, shape=(2, 3), dtype=np.float32):
    """The types that an answer's export takes, for a function that accepts any."""
    weights, x = np.ones(5, np.float32), np.ones(shape, dtype)
    return answer(lambda w, x: w.sum() * x, weights, x).in_avals


def is_fixed(size):
    return not jax.export.is_symbolic_dim(size)


def assumes_a_type(answer):
    kinds = [((2, 3), np.float32), ((2, 4, 6), np.int32)]
    found = [inputs_of(answer, *kind)[-1] for kind in kinds]
    return [(argument.shape[1:], argument.dtype) for argument in found] != [
        (shape[1:], dtype) for shape, dtype in kinds
    ]


unfinished = exercise.mistake(
    "not an export",
    "Return the `Exported` itself. `jax.export.export(f)` gives only a function, which makes the "
    "export when you call it with the arguments.",
)
unfinished(lambda apply, params, x: jax.export.export(jax.jit(apply)))

exercise.mistake(
    "not jitted",
    "`jax.export.export` takes only what `jax.jit` returns, and `apply` is a plain function.",
)(lambda apply, params, x: jax.export.export(apply)(params, any_batch(x)))

exercise.mistake(
    "batch fixed",
    "Your export takes only the example's batch size. A size that may vary must be a symbol when "
    "the function is traced.",
    sign=lambda answer: is_fixed(inputs_of(answer)[-1].shape[0]),
)(export)

exercise.mistake(
    "weights made symbolic",
    "The weights have no batch axis, so their shapes should stay as they are. Only `x` needs a "
    "symbol.",
    sign=lambda answer: not all(is_fixed(argument.shape[0]) for argument in inputs_of(answer)[:-1]),
)(lambda apply, params, x: export(apply, *jax.tree.map(any_batch, (params, x))))

assumed = exercise.mistake(
    "input type not copied",
    "Apart from its first size, your stand-in must have the type of `x`: its dtype, and all its "
    "other sizes, however many there are.",
    sign=assumes_a_type,
)
assumed(lambda apply, params, x: export(apply, params, any_batch(x, jnp.float32)))

baked = exercise.mistake(
    "weights baked in",
    "The function that you export closes over `params`, so their values have become constants of "
    "the program. They must reach `apply` as an argument.",
    sign=lambda answer: len(inputs_of(answer)) == 1,
)
baked(lambda apply, params, x: export(lambda x: apply(params, x), any_batch(x)))
baked(lambda apply, params, x: export(lambda _, x: apply(params, x), params, any_batch(x)))


@exercise.mistake(
    "symbols not unpacked",
    "JAX can't read your stand-in as an array's type. `symbolic_shape` returns a tuple, even for "
    "one name, and it is the size inside that belongs in the shape of a `jax.ShapeDtypeStruct`.",
)
def nested_tuple(apply, params, x):
    shape = (jax.export.symbolic_shape("b"), *x.shape[1:])
    return export(apply, params, jax.ShapeDtypeStruct(shape, x.dtype))


def dense(params, x):
    return x @ params["weight"] + params["bias"]


def embed(params, x):
    return params[0][x]


@exercise.cases
def cases(rng):
    def floats(*shape):
        return rng.normal(size=shape).astype(np.float32)

    layer = {"weight": floats(3, 4), "bias": floats(4)}
    yield "a dense layer, exported at batch 2 and called at 1 and 5", (dense, layer, floats(5, 3))
    ids = rng.integers(6, size=(5, 3, 2), dtype=np.int32)
    yield "a lookup of integers, with three axes", (embed, [floats(6)], ids)


@exercise.observe
def results(answer, apply, params, x):
    x = np.asarray(x)
    exported = answer(apply, params, jax.device_put(x[:2]))
    if not isinstance(exported, jax.export.Exported):
        return None if exported is None else f"a {type(exported).__name__}"

    @jax.jit
    def calls(params, x):
        others = jax.tree.map(lambda weight: weight + 1, params)
        return {
            "batch 1": exported.call(params, x[:1]),
            "batch 5, with 1 added to the weights": exported.call(others, x),
        }

    return calls(params, x)
