"""Group the tensors by block.

`params` is a flat dict, as from `checkpoint_params`. Return a list with one dict for each block, in
the order that the blocks run. In each, the keys are the names without their `h.N.`, so that
`blocks[10]["ln_1.weight"]` is `params["h.10.ln_1.weight"]`.

Leave out the tensors that are in no block. Work out the number of blocks from the names.
"""

import collections

import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        'The names that matter start with `"h."`. Each has three parts: the `h`, a number, and the '
        "rest, which has dots of its own.",
        '`_, number, rest = name.split(".", 2)` takes a name apart. `number` is still text.',
        "Collect the arrays in a dict of dicts, under `int(number)` and then `rest`. Finish with a "
        "list of those inner dicts, for `i` in `range` of how many there are.",
    ],
    explanation="Splitting at the first two dots gives the block's whole number, so `h.1` can't be "
    "confused with `h.10`. As an `int`, that number sorts as the blocks run. Nothing depends on "
    "the order of the file, or on there being twelve blocks.",
    jit=False,
)


@exercise.starter
def checkpoint_blocks(params):
    """A list of {name within the block: array}, with block 0 first."""
    raise NotImplementedError


@exercise.reference
def reference(params):
    blocks = {}
    for name, array in params.items():
        if name.startswith("h."):
            _, number, rest = name.split(".", 2)
            blocks.setdefault(int(number), {})[rest] = array
    return [blocks[number] for number in sorted(blocks)]


def under(params, prefix):
    return {
        name.removeprefix(prefix): weight
        for name, weight in params.items()
        if name.startswith(prefix)
    }


@exercise.alternative
def by_prefix(params):
    blocks = []
    while block := under(params, f"h.{len(blocks)}."):
        blocks.append(block)
    return blocks


def by_text(params):
    blocks = collections.defaultdict(dict)
    for name, array in under(params, "h.").items():
        number, rest = name.split(".", 1)
        blocks[number][rest] = array
    return blocks


def numbers(params):
    return range(len(by_text(params)))


@exercise.mistake(
    "block 10 before block 2",
    "Your blocks are in the order of their names as text: 0, 1, 10, 11, 2. Order them as numbers.",
)
def as_text(params):
    return [block for _, block in sorted(by_text(params).items())]


@exercise.mistake(
    "order of the file",
    "Your blocks come in the order that their names appear in the dict, and that can be any order. "
    "Each name says where its block belongs.",
)
def as_found(params):
    return list(by_text(params).values())


loose = exercise.mistake(
    "prefix matches too much",
    "Block 1 gets tensors of blocks 10 and 11, whose names also start with `h.1`. What comes after "
    "the number?",
    sign=lambda answer: len(answer(checkpoint(12))[1]) > len(answer(checkpoint(12))[0]),
)


@loose
def overwritten(params):
    return [
        {
            name.split(".", 2)[2]: weight
            for name, weight in params.items()
            if name.startswith(f"h.{i}")
        }
        for i in numbers(params)
    ]


@exercise.mistake(
    "prefix kept",
    "Your keys still begin with `h.N.`. Without it, one piece of code can read any block.",
    sign=lambda answer: "h.0.ln_1.weight" in answer(checkpoint(3))[0],
)
def whole_names(params):
    return [
        {name: weight for name, weight in params.items() if name.startswith(f"h.{i}.")}
        for i in numbers(params)
    ]


@exercise.mistake(
    "twelve assumed",
    "You always return twelve blocks. The larger GPT-2s have 24, 36 and 48.",
    sign=lambda answer: len(answer(checkpoint(3))) == 12,
)
def twelve(params):
    return [under(params, f"h.{i}.") for i in range(12)]


def checkpoint(count):
    """Each block's arrays hold its number, so that a block out of place is easy to see."""
    params = {"wte.weight": np.zeros((3, 2), np.float32), "ln_f.bias": np.zeros(2, np.float32)}
    for i in range(count):
        params[f"h.{i}.ln_1.weight"] = np.full(2, i, np.float32)
        params[f"h.{i}.mlp.c_fc.bias"] = np.full(3, i + 0.5, np.float32)
    return params


@exercise.cases
def cases(rng):
    yield "3 blocks, each filled with its own number", (3,)
    yield "12 blocks, each filled with its own number", (12,)


@exercise.observe
def on_shuffled_names(answer, count):
    items = list(checkpoint(count).items())
    return answer(dict(items[i] for i in np.random.default_rng(1).permutation(len(items))))
