"""A rule for broadcasts.

`eqn` is a `broadcast_in_dim`, and `operand` is the name of its input. Add nodes that compute it,
and return the result's name.

The result has the shape `eqn.params["shape"]`, which may hold the batch symbol: use your
`runtime_shape`. Axis `i` of the operand becomes axis `eqn.params["broadcast_dimensions"][i]` of the
result, and those are in ascending order. New axes, and axes of size 1, are filled by repeating.
"""

import functools

import jax
import numpy as np

from jaxtutor.course.catalog import earlier
from jaxtutor.course.exercise import Exercise

run_graph = earlier("dense_graph", "run_graph")
emit = earlier("translate_jaxpr", "emit")
runtime_shape = earlier("runtime_shape")

exercise = Exercise(
    hints=[
        "Do it as you would in NumPy, in two steps: put in axes of size 1, as `[:, None]` does, "
        "and then repeat.",
        "`Unsqueeze` takes the positions of the **new** axes in the result. They are those that "
        "`broadcast_dimensions` does not list.",
        'Give the unsqueezed array to `"Expand"`, with `runtime_shape(graph, shape)` as its second '
        "input.",
    ],
    explanation="After `Unsqueeze` the operand has as many axes as the result, so lining them up "
    "from the right can't go wrong. `Unsqueeze` needs no sizes, and only `Expand` has to know the "
    "batch.",
    jit=False,
)


@exercise.starter
def broadcast_rule(graph, eqn, operand):
    """Adds a broadcast_in_dim to the graph, and returns its result's name."""
    raise NotImplementedError


@exercise.reference
def reference(graph, eqn, operand):
    shape, kept = eqn.params["shape"], eqn.params["broadcast_dimensions"]
    new = [axis for axis in range(len(shape)) if axis not in kept]
    aligned = emit(graph, "Unsqueeze", operand, new)
    return emit(graph, "Expand", aligned, runtime_shape(graph, shape))


@exercise.alternative
def by_reshaping(graph, eqn, operand):
    shape = eqn.outvars[0].aval.shape
    sizes = dict(zip(eqn.params["broadcast_dimensions"], eqn.invars[0].aval.shape, strict=True))
    padded = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    aligned = emit(graph, "Reshape", operand, runtime_shape(graph, padded))
    return emit(graph, "Expand", aligned, runtime_shape(graph, shape))


def new_axes(eqn):
    return sorted({*range(len(eqn.params["shape"]))} - {*eqn.params["broadcast_dimensions"]})


def variant(axes=new_axes, shape=lambda graph, shape: runtime_shape(graph, shape)):
    def rule(graph, eqn, operand):
        aligned = emit(graph, "Unsqueeze", operand, axes(eqn))
        return emit(graph, "Expand", aligned, shape(graph, eqn.params["shape"]))

    return rule


exercise.mistake(
    "lined up from the right",
    "`Expand` matches the operand's axes with the last ones of the result, as NumPy does. The "
    "equation may want them elsewhere, and when the sizes are equal nothing complains.",
)(variant(axes=lambda eqn: []))

exercise.mistake(
    "old axes taken for new",
    "`broadcast_dimensions` says where the operand's own axes go. `Unsqueeze` wants the others.",
)(variant(axes=lambda eqn: eqn.params["broadcast_dimensions"]))

exercise.mistake(
    "new axes put last",
    "You add the right number of axes, but always at the end. They can stand anywhere.",
)(variant(axes=lambda eqn: [-1 - index for index in range(len(new_axes(eqn)))]))

unrepeated = exercise.mistake(
    "not repeated",
    "Some axes of your result still have size 1, or you ask a reshape to fill them. An `Add` would "
    "make up for that, but a sum would not. Repeat the operand to the full shape, batch included.",
)
unrepeated(lambda graph, eqn, operand: emit(graph, "Unsqueeze", operand, new_axes(eqn)))
unrepeated(variant(shape=lambda graph, shape: [n if isinstance(n, int) else 1 for n in shape]))
unrepeated(
    lambda graph, eqn, x: emit(graph, "Reshape", x, runtime_shape(graph, eqn.params["shape"]))
)

exercise.mistake(
    "shape stored as a constant",
    "A shape that holds the batch symbol has no value until the graph runs. You have written a "
    "function for that.",
)(variant(shape=lambda graph, shape: shape))

ROWS = 5


@functools.cache
def traced(before, after, dimensions):
    (batch,) = jax.export.symbolic_shape("batch")
    before, after = (
        jax.export.symbolic_shape(shape, scope=batch.scope) for shape in (before, after)
    )
    blanks = (jax.ShapeDtypeStruct(shape, np.float32) for shape in [(batch,), before])
    jaxpr = jax.make_jaxpr(lambda _, array: jax.lax.broadcast_in_dim(array, after, dimensions))(
        *blanks
    )
    return batch, jaxpr.eqns[-1]


@exercise.cases
def cases(rng):
    for before, after, dimensions in [
        ("3", "2, 3", (1,)),
        ("3", "3, 3", (0,)),
        ("2, 4", "2, 3, 4", (0, 2)),
        ("2, 1", "2, 4", (0, 1)),
        ("batch, 3", "batch, 3, 1", (0, 1)),
        ("", "batch, 2", ()),
    ]:
        operand = rng.normal(size=jax.export.symbolic_shape(before.replace("batch", str(ROWS))))
        label = f"`[{before}]` to `[{after}]`, with `broadcast_dimensions={dimensions}`"
        yield label, (before, after, dimensions, np.asarray(operand, np.float32))


@exercise.observe
def broadcast(answer, before, after, dimensions, operand):
    batch, eqn = traced(before, after, dimensions)
    graph = {"constants": {"operand": operand}, "nodes": [], "batch": batch}
    name = answer(graph, eqn, "operand")
    return run_graph(graph, np.zeros((ROWS, 7)), name) if isinstance(name, str) else name
