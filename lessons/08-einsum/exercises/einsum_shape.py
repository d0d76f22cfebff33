"""Work out an einsum's shape.

Given a `spec` such as `"ij,jk->ik"` and a list of `shapes` such as `[(2, 3), (3, 5)]`, return the
output's shape as a tuple, here `(2, 5)`. Don't call einsum. `raise ValueError("...")` if:

- a letter has two different sizes, even if one of them is 1, or both are in the same input;
- an input has more or fewer axes than letters.

You may assume that there is one shape for each input, and that the spec has an arrow and no spaces
or `...`. Each letter after the arrow is in some input.
"""

import functools

import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Build a dict from each letter to its size. The answer is then a lookup for each letter "
        "after the arrow.",
        "Use two loops: over the inputs with their shapes, and inside it over one input's letters "
        "with their sizes. `zip(..., strict=True)` raises the ValueError for a wrong axis count.",
        "Before you store a size, test `letter in sizes and sizes[letter] != size`, and raise if "
        "so. End with `tuple(sizes[letter] for letter in output)`.",
    ],
    explanation="A letter is one loop, so one dict can hold all of the sizes. Each axis is "
    "compared with that dict as it is met, which catches a conflict within an input just as it "
    "does one between inputs. The output is then a lookup, and letters that it leaves out vanish.",
    forbidden=[jnp.einsum, np.einsum],
    jit=False,
)


@exercise.starter
def einsum_shape(spec, shapes):
    """The shape of the einsum's result, as a tuple. Raises ValueError if the shapes don't fit."""
    raise NotImplementedError


@exercise.reference
def reference(spec, shapes):
    inputs, output = spec.split("->")
    sizes = {}
    for letters, shape in zip(inputs.split(","), shapes, strict=True):
        for letter, size in zip(letters, shape, strict=True):
            if letter in sizes and sizes[letter] != size:
                raise ValueError(f"{letter} is both {sizes[letter]} and {size}.")
            sizes[letter] = size
    return tuple(sizes[letter] for letter in output)


@exercise.alternative
def by_sets(spec, shapes):
    inputs, output = spec.split("->")
    if [len(letters) for letters in inputs.split(",")] != [len(shape) for shape in shapes]:
        raise ValueError("Wrong number of axes.")
    pairs = set(zip(inputs.replace(",", ""), sum(map(tuple, shapes), ()), strict=True))
    if len(pairs) > len(dict(pairs)):
        raise ValueError("A letter has two sizes.")
    return [dict(pairs)[letter] for letter in output]


def flawed(spec, shapes, *, clash=lambda a, b: a != b, strict=True, read=list, order=list):
    """The reference, with a place to put each mistake."""
    inputs, output = spec.split("->")
    sizes = {}
    for letters, shape in zip(inputs.split(","), shapes, strict=True):
        for letter, size in read(zip(letters, shape, strict=strict)):
            if letter in sizes and clash(sizes[letter], size):
                raise ValueError(f"{letter} has two sizes.")
            sizes[letter] = size
    return tuple(sizes[letter] for letter in order(output))


def accepts(spec, *shapes):
    """A sign: the answer gives a shape for this einsum, which it should refuse."""
    return lambda answer: isinstance(answer(spec, list(shapes)), tuple | list)


exercise.mistake(
    "size conflict missed",
    "When a letter comes up a second time, you keep one of its sizes without comparing them. "
    "A letter is one loop, so it can have only one size.",
    sign=accepts("ij,jk->ik", (2, 3), (4, 5)),
)(functools.partial(flawed, clash=lambda a, b: False))

exercise.mistake(
    "repeated index",
    "You miss a conflict inside one input, as in `ii` on a matrix that is not square. Turning a "
    "whole input into a dict at once keeps only a repeated letter's last size.",
    sign=accepts("ii->i", (2, 3)),
)(functools.partial(flawed, read=lambda pairs: dict(pairs).items()))

exercise.mistake(
    "size 1 broadcast",
    "You let an axis of size 1 match any other, as JAX does. This checker should be stricter.",
    sign=accepts("ij,jk->ik", (2, 3), (1, 5)),
)(functools.partial(flawed, clash=lambda a, b: a != b and 1 not in (a, b)))

exercise.mistake(
    "axes not counted",
    "You accept an input with more or fewer axes than letters. A plain `zip` stops at the end of "
    "the shorter one, and says nothing.",
    sign=accepts("ij->i", (2, 3, 4)),
)(functools.partial(flawed, strict=False))

exercise.mistake(
    "output order",
    "You have the right sizes in another order. Follow the letters after the arrow, and not the "
    "order in which you met them.",
)(functools.partial(flawed, order=sorted))


@exercise.mistake(
    "repeated index refused",
    "You refuse a letter that appears twice in one input. That is allowed when the two sizes "
    "agree: it takes a diagonal.",
)
def no_diagonals(spec, shapes):
    if any(len(set(letters)) < len(letters) for letters in spec.split("->")[0].split(",")):
        raise ValueError("A letter is repeated.")
    return reference(spec, shapes)


@exercise.cases
def cases(rng):
    for spec, *shapes in [
        ("ij,jk->ik", (2, 3), (3, 5)),
        ("bij,bjk->kbi", (7, 2, 3), (7, 3, 5)),
        ("i,ij,j->", (2,), (2, 3), (3,)),
        ("bii->bi", (2, 4, 4)),
        ("ij,jk->ik", (2, 3), (4, 5)),
        ("ij,jk->ik", (2, 3), (1, 5)),
        ("ij,jk->ik", (2, 1), (3, 5)),
        ("i,j,i->j", (2,), (3,), (4,)),
        ("ii->i", (2, 3)),
        ("ij->i", (2, 3, 4)),
        ("ij,jk->i", (2, 3), (3,)),
    ]:
        yield f'"{spec}" with shapes {shapes}', (spec, shapes)


@exercise.observe
def outcome(answer, spec, shapes):
    """As text, so that a shape and a refusal can be compared."""
    try:
        shape = answer(spec, shapes)
    except ValueError:
        return "a ValueError"
    if isinstance(shape, tuple | list):
        return f"the shape {tuple(map(int, shape))}"
    return shape if shape is None else repr(shape)
