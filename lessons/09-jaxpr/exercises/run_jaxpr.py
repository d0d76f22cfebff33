"""Write an interpreter.

Run a closed `jaxpr` on `args`, a list with a value for each of its `invars`. Return a **list** with
a value for each of its `outvars`. Run each equation in the first of these ways that applies:

1. Its primitive's name is in the dict `rules`: call `rules[name](*inputs, **eqn.params)`, which
   returns what `bind` would.
2. It is a `jit` or a `custom_jvp_call`: interpret the closed jaxpr in `eqn.params["jaxpr"]` or
   `eqn.params["call_jaxpr"]`, with the same rules. That gives a list, as both have
   `multiple_results`. (Don't use `jaxprs_in_params` here: some versions of JAX drop the consts.)
3. Otherwise, `bind` it. That goes for `scan` and `cond` too, so rules do not reach inside those.

Any of the jaxprs may have consts, and a literal may stand among the `outvars` as well as among an
equation's inputs. Pass values along as they are, so that your interpreter works under `jax.jit`.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Keep a dict from variable to value. Before the loop it needs two kinds of entry: the "
        "`constvars` and the `invars`.",
        "Write a helper `read(var)` that gives `var.val` for a `Literal`, and looks anything else "
        "up. Use it for each equation's inputs, and for the outputs at the end.",
        "After running an equation, put its result in a list unless "
        "`eqn.primitive.multiple_results`. Then `values.update(zip(eqn.outvars, result))`.",
    ],
    explanation="Each variable is written once, before it is read, so one pass and one dict are "
    "enough. A nested jaxpr sees nothing of the outer one but its arguments, so it gets a dict of "
    "its own. `bind` is what `jax.lax` functions call, so tracers pass through your interpreter as "
    "they would through the original function, and it can be compiled or differentiated.",
)
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


@exercise.starter
def run_jaxpr(jaxpr, args, rules):
    """The list of the jaxpr's outputs, with `rules` in place of the primitives that they name."""
    raise NotImplementedError


@exercise.reference
def reference(jaxpr, args, rules):
    values = dict(zip(jaxpr.constvars, jaxpr.consts, strict=True))
    values.update(zip(jaxpr.invars, args, strict=True))

    def read(var):
        return var.val if isinstance(var, Literal) else values[var]

    for eqn in jaxpr.eqns:
        name, inputs = eqn.primitive.name, [read(var) for var in eqn.invars]
        if name in rules:
            result = rules[name](*inputs, **eqn.params)
        elif name == "jit":
            result = reference(eqn.params["jaxpr"], inputs, rules)
        elif name == "custom_jvp_call":
            result = reference(eqn.params["call_jaxpr"], inputs, rules)
        else:
            result = eqn.primitive.bind(*inputs, **eqn.params)
        outputs = result if eqn.primitive.multiple_results else [result]
        values.update(zip(eqn.outvars, outputs, strict=True))
    return [read(var) for var in jaxpr.outvars]


@exercise.alternative
def on_demand(closed, args, rules):
    """Works back from the outputs, and runs only the equations that they need."""
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))
    makers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}

    def value(var):
        if hasattr(var, "val"):
            return var.val
        if var not in known:
            eqn = makers[var]
            name, inputs = str(eqn.primitive), [*map(value, eqn.invars)]
            if name in CALLS and name not in rules:
                result = on_demand(eqn.params[CALLS[name]], inputs, rules)
            else:
                result = rules.get(name, eqn.primitive.bind)(*inputs, **eqn.params)
            known.update(zip(eqn.outvars, jax.tree.leaves(result), strict=True))
        return known[var]

    return tuple(map(value, jaxpr.outvars))


def with_fault(fault):
    """The interpreter, with one thing wrong."""

    def run(jaxpr, args, rules):
        values = dict(zip(jaxpr.invars, args, strict=True))
        if fault != "no consts":
            values.update(zip(jaxpr.constvars, jaxpr.consts, strict=True))

        def read(var):
            return var.val if isinstance(var, Literal) and fault != "no literals" else values[var]

        for eqn in jaxpr.eqns:
            name, inputs = eqn.primitive.name, [read(var) for var in eqn.invars]
            if name in CALLS and name not in rules and fault != f"binds {name}":
                inner_rules = {} if fault == "rules dropped" else rules
                result = run(eqn.params[CALLS[name]], inputs, inner_rules)
            else:
                is_bare = fault == ("no params for rules" if name in rules else "no params")
                params = {} if is_bare else eqn.params
                result = rules.get(name, eqn.primitive.bind)(*inputs, **params)
            is_list = {"never a list": False, "always a list": True}.get(
                fault, eqn.primitive.multiple_results
            )
            values.update(zip(eqn.outvars, result if is_list else [result], strict=False))
        return [
            values[var] if fault == "no literal outputs" else read(var) for var in jaxpr.outvars
        ]

    return run


def works(answer, f, rules=None):
    x = jnp.array([-1.0, 0.5, 2.0])
    try:
        got, expected = (outputs(function, f, x, rules or {}) for function in (answer, reference))
        return all(
            a.shape == b.shape and np.allclose(a, b) for a, b in zip(got, expected, strict=True)
        )
    except Exception:
        return False


def fails_only(f, rules=None):
    """A sign: the answer runs the simplest jaxpr, and not that of `f`."""
    return lambda answer: works(answer, jax.lax.neg) and not works(answer, f, rules)


@exercise.mistake(
    "output not in a list",
    "A jaxpr always has a list of outputs, so return a list even when there is only one.",
    sign=lambda answer: isinstance(answer(traced(jax.lax.neg), [SCALE], {}), jax.Array),
)
def unwrapped(jaxpr, args, rules):
    return reference(jaxpr, args, rules)[0]


literals = exercise.mistake(
    "literals looked up",
    "A literal is not a variable, so it is not in your dict: it carries its own value. One can "
    "stand among an equation's inputs, and among the jaxpr's outputs.",
    sign=fails_only(lambda x: (x * 2, 7.0)),
)
literals(with_fault("no literals"))
literals(with_fault("no literal outputs"))

exercise.mistake(
    "consts ignored",
    "An array that the function closed over is not among `args`. It has a variable in "
    "`jaxpr.constvars`, which needs its value before the first equation runs.",
    sign=fails_only(lambda x: x * SCALE),
)(with_fault("no consts"))

settings = exercise.mistake(
    "parameters dropped",
    "A primitive needs its settings, such as the axes of a sum, as well as its inputs, and so does "
    "a rule that stands in for it. They are in `eqn.params`, and go in as keywords.",
    sign=fails_only(lambda x: x.sum()),
)
settings(with_fault("no params"))
settings(with_fault("no params for rules"))

results = exercise.mistake(
    "one result or several",
    "Most primitives return a bare array. Those with `multiple_results` return a list, even when "
    "it has only one item. Each of `eqn.outvars` must get one whole array.",
    sign=fails_only(lambda x: (jax.lax.top_k(x, 2)[1], jax.lax.sort(x))),
)
results(with_fault("never a list"))
results(with_fault("always a list"))

exercise.mistake(
    "rules ignored",
    "Your results are those of the original function. Look for a primitive's **name** in `rules` "
    "before you run it in any other way.",
    sign=fails_only(jnp.sin, {"sin": lambda x, **_: x}),
)(lambda jaxpr, args, rules: jaxpr_as_fun(jaxpr)(*args))

not_entered = exercise.mistake(
    "nested jaxprs not interpreted",
    "Your rules do not reach inside a `jit` or a `custom_jvp_call`. Don't bind those: give the "
    "jaxpr that each one holds to your own interpreter, along with the rules.",
    sign=lambda answer: (
        works(answer, jax.nn.relu) and not works(answer, jax.nn.relu, {"max": lambda x, y, **_: x})
    ),
)
not_entered(with_fault("binds jit"))
not_entered(with_fault("binds custom_jvp_call"))
not_entered(with_fault("rules dropped"))

SCALE = np.array([2, -1, 3], np.float32)


def closes_over(x):
    return (x * SCALE).sum() - 2 * x


def several(x):
    total, _ = jax.lax.scan(add_up, 0.0, x)
    return *jax.lax.top_k(x, 2), total, 7.0


def add_up(total, item):
    return total + item, None


def calls(x):
    return jnp.maximum(x, 0.5), jax.jit(lambda x: jax.nn.relu(x * SCALE))(x)


def leaky(x, y, **params):
    return jnp.maximum(x, y) + 0.25 * jnp.minimum(x, y)


def cube(x):
    return x**3


def slope(x, *, y):
    return y * x ** (y - 1)


@functools.cache
def traced(f):
    return jax.make_jaxpr(f)(SCALE)


@exercise.cases
def cases(rng):
    x = (np.array([-2, 1, 3]) + rng.uniform(-0.3, 0.3, 3)).astype(np.float32)
    yield "`(x * SCALE).sum() - 2 * x`, where `SCALE` is a global array", (closes_over, x, {})
    yield "a function that returns `top_k`'s two results, a scan's, and 7.0", (several, x, {})
    yield "a `maximum` and a jitted `relu`, with a rule for `max`", (calls, x, {"max": leaky})
    yield "`x**3`, with a rule that reads the exponent", (cube, x, {"integer_pow": slope})


@exercise.observe
def outputs(answer, f, x, rules):
    found = answer(traced(f), [x], dict(rules))
    # A literal's value has a type of its own, which differs between versions of JAX.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf) if hasattr(leaf, "dtype") else leaf, found)
