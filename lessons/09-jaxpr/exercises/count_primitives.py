"""Count the primitives.

Return a `Counter`, or a dict, from each primitive's **name** to the number of equations that use
it, in `jaxpr` and in every jaxpr nested inside it, however deep. An equation that holds others,
such as `jit` or `scan`, counts too. Count each equation once, however often it would run.

For `jax.nn.relu(x @ w) * 2` that is one each of `dot_general`, `custom_jvp_call`, `jit`, `max` and
`mul`.
"""

import functools
from collections import Counter
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "A nested jaxpr has `.eqns` too, so your function can count it. Let it call itself.",
        "For each equation, add 1 under `eqn.primitive.name`. Then loop over "
        "`jaxprs_in_params(eqn.params)`, which is empty for most.",
        "Start from `counts = Counter()`. For each nested jaxpr, `counts += ...` adds another "
        "Counter's numbers to yours.",
    ],
    explanation="A jaxpr is a tree, so the function that walks it is recursive. It needs no list "
    "of the primitives that hold a jaxpr, or of what they call it, because `jaxprs_in_params` "
    "looks at every parameter. Every tool that reads jaxprs has this loop at its heart.",
    jit=False,
)


@exercise.starter
def count_primitives(jaxpr):
    """{name: number of equations}, nested ones included."""
    raise NotImplementedError


@exercise.reference
def reference(jaxpr):
    counts = Counter()
    for eqn in jaxpr.eqns:
        counts[eqn.primitive.name] += 1
        for inner in jaxprs_in_params(eqn.params):
            counts += reference(inner)
    return counts


@exercise.alternative
def with_a_list(jaxpr):
    names, waiting = [], list(jaxpr.eqns)
    while waiting:
        eqn = waiting.pop()
        names.append(str(eqn.primitive))
        waiting += [inner_eqn for inner in jaxprs_in_params(eqn.params) for inner_eqn in inner.eqns]
    return {name: names.count(name) for name in names}


def nested(eqn):
    return list(jaxprs_in_params(eqn.params))


def walk(jaxpr, inside=nested, depth=9):
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in inside(eqn) if depth else []:
            yield from walk(inner, inside, depth - 1)


def tally(eqns):
    return Counter(eqn.primitive.name for eqn in eqns)


exercise.mistake(
    "primitives as keys",
    "Your keys are primitives, which only print like their names. A key should be a string.",
    sign=lambda answer: not all(isinstance(key, str) for key in answer(traced(flat))),
)(lambda jaxpr: Counter(eqn.primitive for eqn in walk(jaxpr)))

exercise.mistake(
    "nested jaxprs missed",
    "You count only the top level. Look for jaxprs in each equation's parameters, and if you "
    "already count those, keep the result.",
)(lambda jaxpr: tally(jaxpr.eqns))

exercise.mistake(
    "only one level down",
    "You open the jaxprs at the top level, but not those inside them. There is no limit to how "
    "deep they go.",
)(lambda jaxpr: tally(walk(jaxpr, depth=1)))

by_name = exercise.mistake(
    "some kinds of nesting missed",
    "Not every nested jaxpr is the parameter called `jaxpr`. `custom_jvp_call` has another name "
    "for it, and `cond` keeps a tuple of them. Search all of the parameters.",
)
by_name(lambda jaxpr: tally(walk(jaxpr, lambda eqn: nested(eqn) * ("jaxpr" in eqn.params))))
by_name(lambda jaxpr: tally(walk(jaxpr, lambda eqn: nested(eqn) * ("branches" not in eqn.params))))

exercise.mistake(
    "holders left out",
    "You count what is inside a `jit` or a `scan`, but not that equation itself. It counts too.",
)(lambda jaxpr: tally(eqn for eqn in walk(jaxpr) if not nested(eqn)))


overwrites = exercise.mistake(
    "counts overwritten",
    "A nested jaxpr's counts replace those that you had, as a plain dict's `update` makes them do. "
    "They should be added.",
)


@overwrites
def overwritten_afterwards(jaxpr):
    counts = dict(tally(jaxpr.eqns))
    for eqn in jaxpr.eqns:
        for inner in nested(eqn):
            counts.update(overwritten_afterwards(inner))
    return counts


@overwrites
def overwritten(jaxpr):
    counts = {}
    for eqn in jaxpr.eqns:
        counts[eqn.primitive.name] = counts.get(eqn.primitive.name, 0) + 1
        for inner in nested(eqn):
            counts.update(overwritten(inner))
    return counts


@exercise.mistake(
    "counts kept between calls",
    "Each call adds to the counts of the one before. A global Counter, or one that is a default "
    "argument, is made only once. Start from an empty one each time.",
    sign=lambda answer: dict(answer(traced(flat))) != dict(answer(traced(flat))),
)
def never_reset(jaxpr, counts=Counter()):  # noqa: B006
    counts.update(tally(walk(jaxpr)))
    return counts


def flat(x):
    return jnp.sin(jnp.sin(x)) * x


def calls(x):
    return jax.jit(flat)(jax.nn.relu(jnp.sin(x)))


def loop(x):
    def step(total, item):
        return jax.lax.cond(item > 0, jnp.sin, jnp.cos, total), None

    return jax.lax.scan(step, 0.0, x)[0]


@functools.cache
def buried(depth):
    inner = buried(depth - 1) if depth > 1 else jnp.sin
    return jax.jit(lambda x: jnp.cos(inner(x)))


@functools.cache
def traced(f):
    return jax.make_jaxpr(f)(np.ones(5, np.float32))


@exercise.cases
def cases(rng):
    yield "the jaxpr of `sin(sin(x)) * x`", (traced(flat),)
    yield "a `sin`, a `relu`, and then a jitted `sin(sin(x)) * x`", (traced(calls),)
    yield "a scan whose body has a `cond` between `sin` and `cos`", (traced(loop),)
    depth = int(rng.integers(4, 9))
    yield f"{depth} jitted functions, one inside another", (traced(buried(depth)),)


@exercise.observe
def counted(answer, jaxpr):
    counts = answer(jaxpr)
    if not isinstance(counts, Mapping):
        return counts
    return {key if isinstance(key, str) else f"<{key}>": n for key, n in counts.items() if n}
