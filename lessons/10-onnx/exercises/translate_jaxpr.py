"""Write a translator.

Add to `graph` the nodes that compute a closed `jaxpr`. `names` has a name in the graph for each of
its `invars`. Return a **list** with a name for each of its `outvars`.

The starter has the walk from lesson 09, with two gaps for you to fill:

1. `store` puts the value of a const or a literal into the graph through `constant`, as a NumPy
   array with **the dtype in `var.aval`**, and returns its name.
2. `translate` handles one equation. For a `jit` or a `custom_jvp_call`, translate the closed
   jaxpr in `eqn.params["jaxpr"]` or `eqn.params["call_jaxpr"]` into the same graph. For any other,
   call `rules[kind](graph, eqn, *inputs)`. Return what you get.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxtutor.course.catalog import earlier
from jaxtutor.course.exercise import Exercise

run_graph = earlier("dense_graph", "run_graph")

exercise = Exercise(
    hints=[
        "Nothing is computed here: `inputs`, `result` and the values of `known` are all names in "
        "the graph. `constant` and the rules add to the graph, and hand you a name back.",
        "`np.asarray(value, var.aval.dtype)` is the array to store. `translate` has three "
        "cases to tell apart by `kind`.",
        'For a `jit`, return `translate_jaxpr(graph, eqn.params["jaxpr"], inputs, rules)`. A '
        "`custom_jvp_call` differs only in the name of the parameter.",
    ],
    explanation="This is an interpreter whose values are names, so running it writes the program "
    "down. Nested jaxprs leave no trace in the graph, and nor does a custom derivative, which an "
    "inference runtime has no use for. A const is stored once, however often it is read.",
    jit=False,
)
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


@exercise.given
def constant(graph, value):
    """Stores an array in the graph, and returns its name. A list or a tuple becomes int64."""
    name = f"constant_{len(graph['constants'])}"
    graph["constants"][name] = np.asarray(value, "int64" if type(value) in (list, tuple) else None)
    return name


@exercise.given
def emit(graph, op, *inputs, **attributes):
    """Adds a node, and returns its output's name. An input that is no name becomes a constant."""
    inputs = [
        operand if isinstance(operand, str) else constant(graph, operand) for operand in inputs
    ]
    name = f"{op}_{len(graph['nodes'])}"
    graph["nodes"].append((op, inputs, name, attributes))
    return name


@exercise.starter
def translate_jaxpr(graph, jaxpr, names, rules):
    """Adds the jaxpr's nodes to `graph`, and returns the list of its outputs' names."""

    def store(var, value):
        raise NotImplementedError  # 1. return the name of a new constant

    def translate(eqn, kind, inputs):
        raise NotImplementedError  # 2. return the name of its result, or a list of names

    def read(var):
        return store(var, var.val) if isinstance(var, Literal) else known[var]

    known = dict(zip(jaxpr.invars, names, strict=True))
    for var, value in zip(jaxpr.constvars, jaxpr.consts, strict=True):
        known[var] = store(var, value)
    for eqn in jaxpr.eqns:
        result = translate(eqn, eqn.primitive.name, [read(var) for var in eqn.invars])
        outputs = result if eqn.primitive.multiple_results else [result]
        known.update(zip(eqn.outvars, outputs, strict=True))
    return [read(var) for var in jaxpr.outvars]


@exercise.reference
def reference(graph, jaxpr, names, rules):
    def store(var, value):
        return constant(graph, np.asarray(value, var.aval.dtype))

    def translate(eqn, kind, inputs):
        if kind == "jit":
            return reference(graph, eqn.params["jaxpr"], inputs, rules)
        if kind == "custom_jvp_call":
            return reference(graph, eqn.params["call_jaxpr"], inputs, rules)
        return rules[kind](graph, eqn, *inputs)

    def read(var):
        return store(var, var.val) if isinstance(var, Literal) else known[var]

    known = dict(zip(jaxpr.invars, names, strict=True))
    for var, value in zip(jaxpr.constvars, jaxpr.consts, strict=True):
        known[var] = store(var, value)
    for eqn in jaxpr.eqns:
        result = translate(eqn, eqn.primitive.name, [read(var) for var in eqn.invars])
        outputs = result if eqn.primitive.multiple_results else [result]
        known.update(zip(eqn.outvars, outputs, strict=True))
    return [read(var) for var in jaxpr.outvars]


@exercise.alternative
def on_demand(graph, jaxpr, names, rules):
    """Works back from the outputs, and so leaves dead code out."""
    known = dict(zip(jaxpr.invars, names, strict=True))
    consts = dict(zip(jaxpr.constvars, jaxpr.consts, strict=True))
    makers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}

    def name_of(var):
        if hasattr(var, "val"):
            return constant(graph, np.array(var.val).astype(var.aval.dtype))
        if var in consts:
            known[var] = constant(graph, consts.pop(var))
        if var not in known:
            eqn = makers[var]
            kind, inputs = str(eqn.primitive), [*map(name_of, eqn.invars)]
            if kind in CALLS:
                result = on_demand(graph, eqn.params[CALLS[kind]], inputs, rules)
            else:
                result = rules[kind](graph, eqn, *inputs)
            known.update(zip(eqn.outvars, jax.tree.leaves(result), strict=True))
        return known[var]

    return tuple(map(name_of, jaxpr.outvars))


def with_fault(fault):
    """The translator, with one thing wrong."""

    def translate(graph, jaxpr, names, rules):
        known = dict(zip(jaxpr.invars, names, strict=True))
        if fault != "no consts":
            consts = [constant(graph, value) for value in jaxpr.consts]
            known.update(zip(jaxpr.constvars, consts, strict=True))

        def read(var):
            if not isinstance(var, Literal) or fault == "no literals":
                return known[var]
            if fault == "python numbers":
                return constant(graph, np.asarray(var.val).item())
            if fault == "as it comes":
                return constant(graph, var.val)
            dtype = np.float32 if fault == "all float32" else var.aval.dtype
            return constant(graph, np.asarray(var.val, dtype))

        for eqn in jaxpr.eqns:
            name, inputs = eqn.primitive.name, [read(var) for var in eqn.invars]
            if name in CALLS and fault != f"no {name}":
                given = names[:1] * len(inputs) if fault == "outer names" else inputs
                result = translate(graph, eqn.params[CALLS[name]], given, rules)
            else:
                result = rules[name](graph, eqn, *inputs)
            is_list = eqn.primitive.multiple_results or fault == "always a list"
            known.update(zip(eqn.outvars, result if is_list else [result], strict=False))
        return [known[var] if fault == "no literal outputs" else read(var) for var in jaxpr.outvars]

    return translate


def error_of(answer, f, dtype=np.float32):
    try:
        outputs(answer, f, np.ones(3, dtype))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def fails_only(f):
    """A sign: the answer translates the simplest jaxpr, and not that of `f`."""
    return lambda answer: not error_of(answer, jax.lax.exp) and error_of(answer, f)


@exercise.mistake(
    "output not in a list",
    "A jaxpr always has a list of outputs, so return a list even when there is only one name.",
    sign=lambda answer: isinstance(answer(empty(), traced(jax.lax.exp), ["x"], RULES), str),
)
def unwrapped(graph, jaxpr, names, rules):
    return reference(graph, jaxpr, names, rules)[0]


dtypes = exercise.mistake(
    "literal of the wrong dtype",
    "A literal's `.val` may be a Python number, which NumPy stores in 64 bits, and not every "
    "literal is a float. Its `aval` has the dtype that the equation needs.",
    sign=lambda answer: (
        "never promotes" in error_of(answer, closes_over) + error_of(answer, counts, np.int32)
    ),
)
dtypes(with_fault("python numbers"))
dtypes(with_fault("as it comes"))
dtypes(with_fault("all float32"))

exercise.mistake(
    "no result",
    "An equation's `result` is still `None`. It must be the name that the rule returns, or the "
    "list of names that the nested jaxpr gives.",
    sign=lambda answer: list(answer(empty(), traced(jax.lax.exp), ["x"], RULES)) == [None],
)(lambda graph, jaxpr, names, rules: [None for _ in jaxpr.outvars])

literals = exercise.mistake(
    "literals looked up",
    "A literal is not a variable, so it has no name until you store its value in the graph. One "
    "can stand among an equation's inputs, and among the jaxpr's outputs.",
    sign=fails_only(lambda x: (x * 2, 7.0)),
)
literals(with_fault("no literals"))
literals(with_fault("no literal outputs"))

exercise.mistake(
    "consts ignored",
    "The arrays that a function closes over are its weights. Each has a variable in "
    "`jaxpr.constvars`, which needs a constant in the graph before the first equation.",
    sign=fails_only(lambda x: x * SCALE),
)(with_fault("no consts"))

exercise.mistake(
    "one name or several",
    "Most rules return a bare name, and looping over a string gives its letters. Only a primitive "
    "with `multiple_results` gives a list.",
    sign=lambda answer: list(answer(empty(), traced(jax.lax.exp), ["x"], RULES)) == ["E"],
)(with_fault("always a list"))

not_entered = exercise.mistake(
    "nested jaxprs not translated",
    "There is no rule for `jit` or for `custom_jvp_call`. Give the jaxpr that each one holds to "
    "your own translator.",
    sign=lambda answer: error_of(answer, jax.nn.relu).startswith(
        ("KeyError: 'jit", "KeyError: 'c")
    ),
)
not_entered(with_fault("no jit"))
not_entered(with_fault("no custom_jvp_call"))

exercise.mistake(
    "outer names passed in",
    "A nested jaxpr's `invars` stand for the inputs of the equation that holds it. You give it "
    "those of the whole jaxpr.",
)(with_fault("outer names"))


def renamed(op):
    return lambda graph, eqn, *inputs: emit(graph, op, *inputs)


def top_two(graph, eqn, x):
    """Stands in for `top_k` on an ascending vector, to try a rule with several results."""
    order = np.array([2, 1], np.int32)
    return [emit(graph, "Gather", x, order), constant(graph, order)]


RULES = {name: renamed(name.title()) for name in ["add", "sub", "mul", "max", "exp", "tanh"]}
RULES["top_k"] = top_two
SCALE = np.array([2, -1, 3], np.float32)


def closes_over(x):
    # `2 * x` would make the literal a float32 array. `lax.mul` leaves it a Python float.
    return jnp.tanh(x * SCALE) - jax.lax.mul(2.0, x)


def counts(x):
    return 3 * x + 1


def calls(x):
    inner = jax.jit(lambda x: jax.nn.relu(x * SCALE))
    return inner(x - 2) + inner(x)


def several(x):
    values, indices = jax.lax.top_k(x, 2)
    return indices, values * values, 7.0


def empty():
    return {"constants": {}, "nodes": []}


@functools.cache
def traced(f, dtype=np.float32):
    return jax.make_jaxpr(f)(np.ones(3, dtype))


@exercise.cases
def cases(rng):
    x = (np.array([-2, 1, 3]) + rng.uniform(-0.3, 0.3, 3)).astype(np.float32)
    yield "`tanh(x * SCALE) - lax.mul(2.0, x)`, where `SCALE` is a global array", (closes_over, x)
    yield "`3 * x + 1`, on integers", (counts, rng.integers(9, size=3, dtype=np.int32))
    yield "a jitted function with a `relu` in it, called twice", (calls, x)
    yield "a function that uses `top_k`'s two results, and also returns 7.0", (several, x)


@exercise.observe
def outputs(answer, f, x):
    graph = empty()
    names = answer(graph, traced(f, x.dtype), ["x"], dict(RULES))
    if not isinstance(names, list | tuple):
        return names
    return [run_graph(graph, x, name) for name in names]
