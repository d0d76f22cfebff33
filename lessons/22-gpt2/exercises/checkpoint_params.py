"""Keep the parameters, and count them.

`tensors` is a flat dict like the one above, for a GPT-2 of any size. Return a pair: a new dict with
only the parameters, under the same names, and the total number of values in them, as an `int`.

Leave out each block's mask, `h.N.attn.bias`. Keep the tied table once, as `wte.weight`. The
checkpoint may or may not have an `lm_head.weight`. Don't change the dict that you are given.
"""

import re

import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Write a test that says whether a name is a parameter. Try it on `h.0.attn.bias`, and on "
        "`h.0.attn.c_attn.bias`, which is a real bias.",
        'Both of those names end in `"attn.bias"`. Only the mask has a dot just before that.',
        'Build a dict of the items whose name neither ends in `".attn.bias"` nor is '
        '`"lm_head.weight"`. Then add up the `.size` of the arrays in that new dict.',
    ],
    explanation="The dot in `.attn.bias` tells the mask from `c_attn.bias`, which was learned. "
    "With `lm_head.weight` gone, the table is one leaf, so it has one gradient and can't drift. "
    "Counting what was kept needs no special case for a checkpoint that never had the copy.",
    jit=False,
    rtol=0,
)
HEAD = "lm_head.weight"


@exercise.starter
def checkpoint_params(tensors):
    """(params, count): the tensors without the masks and the tied copy, and their total size."""
    raise NotImplementedError


@exercise.reference
def reference(tensors):
    params = {
        name: array
        for name, array in tensors.items()
        if not name.endswith(".attn.bias") and name != "lm_head.weight"
    }
    return params, sum(array.size for array in params.values())


@exercise.alternative
def by_deleting(tensors):
    params = dict(tensors)
    params.pop(HEAD, None)
    for name in tensors:
        if re.fullmatch(r"h\.\d+\.attn\.bias", name):
            del params[name]
    return params, int(sum(np.prod(array.shape) for array in params.values()))


def size(tensors):
    return sum(array.size for array in tensors.values())


def without(tensors, *endings):
    params = {name: array for name, array in tensors.items() if not name.endswith(endings)}
    return params, size(params)


def checkpoint(rng, head=True):
    shapes = {"wte.weight": (7, 2), "wpe.weight": (5, 2), "ln_f.bias": (2,)}
    for i in (0, 1):
        shapes |= {f"h.{i}.attn.bias": (1, 1, 5, 5), f"h.{i}.attn.c_attn.bias": (6,)}
        shapes |= {f"h.{i}.attn.c_attn.weight": (2, 6)}
    tensors = {name: np.float32(rng.normal(size=shape)) for name, shape in shapes.items()}
    return tensors | ({HEAD: tensors["wte.weight"]} if head else {})


def kept_by(answer):
    return answer(checkpoint(np.random.default_rng(0)))[0]


two_copies = exercise.mistake(
    "two copies",
    "Your dict holds the token table under two names. Even if both refer to one array, JAX sees "
    "two leaves, and they drift apart at the first step of training.",
    sign=lambda answer: HEAD in kept_by(answer),
)
two_copies(lambda tensors: without(tensors, ".attn.bias"))

counted_twice = exercise.mistake(
    "counted twice",
    "Your dict is right, but your count includes the tied table twice. Count what you keep.",
)
counted_twice(lambda tensors: (reference(tensors)[0], without(tensors, ".attn.bias")[1]))

file_counted = exercise.mistake(
    "whole file counted",
    "Your dict is right, but your count includes tensors that you left out. Count what you keep.",
)
file_counted(lambda tensors: (reference(tensors)[0], size(tensors)))

masks = exercise.mistake(
    "masks kept",
    "`h.0.attn.bias` is still there. Despite its name it is the causal mask, and not learned.",
    sign=lambda answer: "h.0.attn.bias" in kept_by(answer),
)
masks(lambda tensors: without(tensors, HEAD))

real_bias = exercise.mistake(
    "a real bias dropped",
    "`h.0.attn.c_attn.bias` is gone, and that one is a parameter. Its name ends much like the "
    "mask's, so your test must be stricter.",
    sign=lambda answer: "h.0.attn.c_attn.bias" not in kept_by(answer),
)
real_bias(lambda tensors: without(tensors, "attn.bias", HEAD))

arrays = exercise.mistake(
    "arrays counted",
    "You count the arrays, or their rows. A parameter is one number, and an array has `.size` of "
    "them.",
)
arrays(lambda tensors: (reference(tensors)[0], len(reference(tensors)[0])))
arrays(lambda tensors: (reference(tensors)[0], sum(map(len, reference(tensors)[0].values()))))


@exercise.mistake(
    "copy assumed",
    "You rely on `lm_head.weight` being there. GPT-2's own checkpoint does not have it.",
)
def assumed(tensors):
    params, _ = without(tensors, ".attn.bias")
    del params[HEAD]
    return params, size(params)


@exercise.cases
def cases(rng):
    yield "a checkpoint with `lm_head.weight`", (checkpoint(rng),)
    yield "a checkpoint without `lm_head.weight`", (checkpoint(rng, head=False),)


@exercise.rule("You remove items from the dict that you were given. Build a new one, or copy it.")
def leaves_its_input(answer):
    tensors = checkpoint(np.random.default_rng(0))
    names = set(tensors)
    answer(tensors)
    return set(tensors) == names
