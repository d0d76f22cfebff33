"""A test that can fail.

`original` and `exported` each map an array to an array, and `inputs` is a list of arrays. Return,
as a float, the **largest absolute difference** between their outputs, anywhere, on any input.

Return `math.inf` if on some input the two outputs differ in shape, or either holds a `nan` or an
infinity. So `parity_gap(...) < 1e-4` is true only of an export that works on all of `inputs`.
"""

import math

import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Loop over the inputs, and keep the worst gap so far. Deal with the two hopeless cases "
        "before you compare any numbers.",
        "Compare `.shape` before you subtract, as subtraction broadcasts. `np.isfinite` is false "
        "for both `nan` and an infinity.",
        "If the shapes agree, take `np.abs(a - b).max()`. That is finite only if both outputs "
        "are, so one more test is enough.",
    ],
    explanation="Each shortcut here lets a broken export through. A mean hides one wrong logit "
    "among thousands, broadcasting hides an extra axis, and Python's `max(0.0, nan)` is 0.0, "
    "because every comparison with `nan` is false.",
    jit=False,
    atol=1e-6,
)


@exercise.starter
def parity_gap(original, exported, inputs):
    """The worst disagreement between two functions on these inputs."""
    raise NotImplementedError


@exercise.reference
def reference(original, exported, inputs):
    worst = 0.0
    for x in inputs:
        expected, got = np.asarray(original(x)), np.asarray(exported(x))
        if expected.shape != got.shape:
            return math.inf
        if not (np.isfinite(expected).all() and np.isfinite(got).all()):
            return math.inf
        worst = max(worst, float(np.abs(expected - got).max()))
    return worst


@exercise.alternative
def all_together(original, exported, inputs):
    pairs = [(original(x), exported(x)) for x in inputs]
    gaps = [np.max(abs(a - b)) if np.shape(a) == np.shape(b) else np.inf for a, b in pairs]
    return np.inf if np.isnan(gaps).any() else np.max(gaps)


def variant(
    gap=lambda a, b: np.abs(a - b).max(),
    combine=max,
    fits=lambda a, b: a.shape == b.shape,
    finite=lambda a, b: np.isfinite([a.sum(), b.sum()]).all(),
):
    def measure(original, exported, inputs):
        pairs = [(original(x), exported(x)) for x in inputs]
        return combine([gap(a, b) if fits(a, b) and finite(a, b) else math.inf for a, b in pairs])

    return measure


def gap_on(answer, *changes):
    """The answer's gap, when the export's output on each input is off by one of `changes`."""
    return measured(answer, [np.zeros(2)] * len(changes), [np.array(change) for change in changes])[
        "gap"
    ]


one_input = exercise.mistake(
    "one input only",
    "Only one input decides your result. An export can be right at the batch size and the values "
    "that you tried first, and wrong at the next.",
    sign=lambda answer: 0 in (gap_on(answer, [0, 0], [1, 1]), gap_on(answer, [1, 1], [0, 0])),
)
one_input(variant(combine=lambda gaps: gaps[0]))
one_input(variant(combine=lambda gaps: gaps[-1]))

averaged = exercise.mistake(
    "differences averaged",
    "An average lets many right numbers hide a wrong one. Keep the worst, within each output and "
    "across the inputs.",
    sign=lambda answer: gap_on(answer, [0, 4], [0, 0]) in (1, 2),
)
averaged(variant(gap=lambda a, b: np.abs(a - b).mean()))
averaged(variant(combine=np.mean))

signed = exercise.mistake(
    "sign kept",
    "You see an error in only one direction. Take the absolute value first, and then the largest.",
    sign=lambda answer: gap_on(answer, [0, 1]) != gap_on(answer, [0, -1]),
)
signed(variant(gap=lambda a, b: (a - b).max()))
signed(variant(gap=lambda a, b: abs((b - a).max())))

shapes = exercise.mistake(
    "shapes not compared",
    "An output with an extra axis of size 1 broadcasts against the right one, and seems to match "
    "it. Compare the shapes themselves.",
    sign=lambda answer: gap_on(answer, [[0, 0]]) == 0,
)
shapes(variant(fits=lambda a, b: True))

nans = exercise.mistake(
    "nan let through",
    "Every comparison with `nan` is false, so `max` and `>` can lose it without a word. Test both "
    "outputs for it yourself.",
    sign=lambda answer: gap_on(answer, [0, 0], [0, np.nan]) != math.inf,
)
nans(variant(finite=lambda a, b: True))
nans(variant(finite=lambda a, b: np.isfinite(b).all()))


@exercise.cases
def cases(rng):
    right = [rng.normal(size=(rows, 3)).astype(np.float32) for rows in (1, 2, 4)]

    def spoiled(index, change):
        outputs = [output.copy() for output in right]
        outputs[index][-1, 1] += change
        return outputs

    error = rng.uniform(0.2, 0.8)
    yield "an export that agrees on all three inputs", (right, right)
    yield "one number that is too large, on the second input", (right, spoiled(1, error))
    yield "one number that is too small, on the first input", (right, spoiled(0, -error))
    yield (
        "small errors on every input",
        (right, [output + error / len(output) / 10 for output in right]),
    )
    yield "an extra axis of size 1, on the last input", (right, [*right[:2], right[2][None]])
    yield "a `nan` from the export, on the second input", (right, spoiled(1, np.nan))
    yield "a `nan` from the original, on the last input", (spoiled(2, np.nan), right)
    yield "an infinity from the export", (right, spoiled(1, np.inf))


@exercise.observe
def measured(answer, original_outputs, exported_outputs):
    def giving(outputs):
        return lambda x: np.array(outputs[len(x) - 1], np.float32)

    inputs = [np.ones((index + 1, 2), np.float32) for index in range(len(original_outputs))]
    gap = answer(giving(original_outputs), giving(exported_outputs), inputs)
    if gap is None or np.ndim(gap):
        return gap
    return {"gap": float(gap)}
